"""How well guides steer sentence vectors, beside their rivals."""
