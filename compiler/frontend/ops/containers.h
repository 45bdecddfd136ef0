#pragma once

#include "compiler/frontend/ops/common.h"

// Sequences and optionals whose length or presence is known only at run time. ir::Bundle describes their tensors.

namespace onnxc::frontend::ops {

bool is_sequence(const Item& item);
/// A sequence with no tensor yet, in packed form.
Item empty_packed(ir::Function& function, ElementType element);
/// Either form of sequence in packed form.
Item packed(ir::Function& function, const Item& sequence);
Dim length_of(const Item& sequence);

/// What holds for the tensors of two sequences together. See Item::item_sizes.
std::optional<Ints> common_sizes(const std::optional<Ints>& a, const std::optional<Ints>& b);

/// These take packed sequences, and positions as ONNX gives them. A null position is the end.
Value item_at(const Item& sequence, Value position);
Item with_item(const Item& sequence, Value tensor, Value position = {});
Item without_item(const Item& sequence, Value position);

/// A boolean scalar.
Value is_present(ir::Function& function, const Item& item);
/// What an optional holds. The run fails if it is empty.
Item contents(const Item& item);

/// `item` in the form that `model` has: packed, or optional, or neither. Any other difference stays.
Item in_form_of(ir::Function& function, const Item& item, const Item& model);
/// A form that both can take, so that an If can give either.
Item common_form(const Item& a, const Item& b);

}  // namespace onnxc::frontend::ops
