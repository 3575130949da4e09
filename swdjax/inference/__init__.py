"""Statistical inference on the distance, by resampling."""
