"""How far to believe each opinion. It sees held-out opinions and vectors, and never a learner."""
