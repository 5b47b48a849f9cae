"""`tidegate demo`: the real system with short time settings and a stand-in model."""
