"""How far work is from the hardware's limit: counted from shapes, or measured by ncu."""
