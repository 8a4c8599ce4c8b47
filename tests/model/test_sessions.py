import numpy as np
import onnx

from weebill.model import sessions


def test_the_product_graph_is_its_readable_form():
    """The base install has no onnx to parse this with, so it holds the bytes."""
    readable = onnx.parser.parse_model(
        f"""<ir_version: {sessions.IR_VERSION}, opset_import: ["" : {sessions.OPSET}]>
        g (float[n, d] a, float[m, d] b) => (float[n, m] c) {{c = Gemm<transB = 1>(a, b)}}"""
    )
    assert onnx.load_from_string(sessions._PRODUCT_GRAPH) == readable


def test_a_matrix_product_takes_any_number_of_queries_in_any_layout():
    generator = np.random.default_rng(0)
    queries, rows = generator.standard_normal((600, 9)), generator.standard_normal((8, 5)).T
    product = sessions.matrix_product(queries[:, 1:], rows)
    np.testing.assert_allclose(product, queries[:, 1:] @ rows.T, atol=1e-5)
