"""The network learner, and the gradient loop with its schedule, checkpoints and ranks."""
