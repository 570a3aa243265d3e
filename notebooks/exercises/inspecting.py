"""What the exercises ask of an attempt, to recognise its mistake."""


def extents(tensor):
    return [axis.extent for axis in tensor.loop_domain]


def parallel_types(tensor):
    return [axis.parallel_type for axis in tensor.loop_domain]


def memory(f, name):
    return f.describe()["tensors"][f[name].name]["memory"]


def mapped(f, tensor, reference):
    """Whether each loop of one tensor is exactly mapped to the loop in the same place of the other."""
    count = len(f[reference].loop_domain)
    pairs = ((f"{tensor}:{k}", f"{reference}:{k}") for k in range(count))
    return len(f[tensor].loop_domain) == count and all(f.why_mapped(*pair).mapped for pair in pairs)
