#pragma once

#include "passes/prune/rows.h"

// The three layouts of tokens, for the mask [[1, 0, 1], [0, 1, 0]]:
//
//     padded    [sequences, length]    a . b    as the model has them
//                                      . c .
//     packed    [1, count]             a b c    for row-wise work
//     aligned   [sequences, length]    a b .    for attention, which stops at the end of each sequence
//                                      c . .

namespace onnxc::passes {

/// The choices of rows that lead from one layout to another.
struct TokenTables {
  RowChoice padded_to_packed;
  /// Gives zeros for the tokens that are left out.
  RowChoice packed_to_padded;
  /// After the end of a sequence, these two repeat some token.
  RowChoice padded_to_aligned;
  RowChoice packed_to_aligned;
  RowChoice aligned_to_packed;
  /// i64 [sequences].
  ir::Value lengths;

  /// For passing them to a function.
  std::vector<ir::Value*> values();
};

/// Binds a symbol to the number of `kept` tokens, which are boolean [sequences, length], and at least one.
TokenTables make_token_tables(ir::Value kept);

}  // namespace onnxc::passes
