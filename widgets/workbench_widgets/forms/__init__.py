"""Forms, made from the signatures of the public API. Sending one makes the call that a notebook would."""
