from workbench.fusion.handle import TensorHandle


class Loading(TensorHandle):
    """The part of `Tensor` that deals with its indirect loads."""
