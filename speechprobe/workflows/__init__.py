"""What users call. Each module joins the other packages into one job."""
