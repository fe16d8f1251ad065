"""Sets decisions beside what the simulation knows. Nothing here reaches a decision."""
