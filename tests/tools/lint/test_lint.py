import pytest

from includes import objection


@pytest.mark.parametrize(
    ("source", "included", "allowed"),
    [
        ("passes/simplify/fold.cpp", "compiler/ir/module.h", True),
        ("compiler/ir/module.cpp", "passes/pipeline/pass.h", False),
        ("compiler/ir/module.cpp", "compiler/frontend/model.h", False),
        ("tools/driver/compile.cpp", "tools/cli/commands.h", False),
        ("backends/runtime/pool.cpp", "backends/runtime/interface.h", True),
        ("backends/runtime/pool.cpp", "compiler/support/error.h", False),
        ("backends/llvm/emitter.cpp", "llvm/IR/IRBuilder.h", True),
        ("backends/cpu/matmul.cpp", "llvm/IR/IRBuilder.h", False),
        ("tests/compiler/frontend/read_test.cpp", "onnx/checker.h", True),
        ("tests/passes/fold_test.cpp", "onnx/checker.h", False),
        ("compiler/ir/module.cpp", "../../passes/pipeline/pass.h", False),
    ],
)
def test_direction_of_includes(source, included, allowed):
    assert (objection(source, included) is None) == allowed
