from unittest import mock

from benchmarks import gpu
from tests.support.gpu import DEVICE, on_device


@on_device
def test_the_benchmark_checks_and_reports_each_kind_of_contest():
    def one_call(call):
        call()
        return 1.0

    with (
        mock.patch.object(gpu, "milliseconds", one_call),
        mock.patch("torch.compile", lambda function, dynamic: function),
        mock.patch("builtins.print") as printed,
    ):
        assert gpu.run(DEVICE, [8192], ["float32"], ["silu", "softmax", "formula"], rounds=1) == []
    text = "\n".join(call.args[0] for call in printed.call_args_list)
    assert text.count("1.00x copy (meets 0.9)") == 8
    assert "1.00x eager (MISSES 1.5), 1.00x compiled (meets 1.0)" in text
    assert "1.00x eager (MISSES 3.0)" in text
