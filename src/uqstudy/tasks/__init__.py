"""All that differs between predicting classes and predicting a real target, and the metrics."""
