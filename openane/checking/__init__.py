"""`openane check`: a model on the engine, against FP32."""
