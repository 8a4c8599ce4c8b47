"""Every feature through every way in, beside its fastest peer or its floor."""
