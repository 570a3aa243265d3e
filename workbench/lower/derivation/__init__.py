"""The derivation of one access, for people: lowering's own index maths, with the sizes left as symbols."""
