"""Tables, figures and the HTML report, drawn from saved results."""
