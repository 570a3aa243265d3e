import workbench as wb
from workbench.api.saving import dumps, loads


def test_a_tensor_that_is_named_long_after_its_birth_has_the_name_at_every_step():
    f = wb.paste(
        """
        Fusion fusion;
        FusionGuard fg(&fusion);
        auto x = makeSymbolicTensor(1);
        fusion.addInput(x);
        std::vector<TensorView*> all = {neg(x)};
        for (int i = 0; i < 250; i++) all.push_back(neg(all.back()));
        fusion.addOutput(all.back());
        auto t7 = all.at(0);
        """
    )
    assert f.stopped is None
    assert [node.state[1].name for node in f._history.path()[1:]] == ["t7"] * 252
    assert loads(dumps(f._history), "saved").state.names == f._state.names
