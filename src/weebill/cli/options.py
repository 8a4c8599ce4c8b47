"""Arguments that several commands share."""

from weebill.cli.parsing import argument
from weebill.cli.slips import model_file, model_or_url, report_file

MODEL = argument("model", metavar="MODEL", type=model_file, help="A model file.")
MODEL_OR_URL = argument(
    "model",
    metavar="MODEL|URL",
    type=model_or_url,
    help="A model file, or an edge server's address.",
)
IMAGES = argument("images", metavar="IMAGE", nargs="+", help="Images, and folders of them.")
JSON = argument("--json", action="store_true", help="Print JSON.")
REPORT = argument("--report", metavar="FILE.html", type=report_file, help="Write a report.")
PROVIDERS = argument(
    "--provider",
    dest="providers",
    metavar="NAME",
    action="append",
    help="Of ONNX Runtime: cpu, cuda, tensorrt and others. Repeat it, best first.",
)
ACCESS = (
    argument(
        "--token",
        help="For a URL. Safer in WEEBILL_TOKEN, or WEEBILL_ENROLL_TOKEN, "
        "as other users can see options.",
    ),
    argument(
        "--ca-file", metavar="PATH", help="For an https URL: the certificate to trust, in PEM form."
    ),
)
