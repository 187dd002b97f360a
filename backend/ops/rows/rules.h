// The rules that OpDef::rows can name. row_call.h says how to write one.
#pragma once

namespace winnow {

class RowCall;

namespace rows {

using Rule = void (*)(RowCall&);

// Element by element. All but the first also follow shape arithmetic.
void elementwise(RowCall& call);
void cast(RowCall& call);
void abs(RowCall& call);
void add(RowCall& call);
void subtract(RowCall& call);
void multiply(RowCall& call);
void quotient(RowCall& call);
void equal(RowCall& call);
void where(RowCall& call);

// Shapes, and tensors made from them.
void shape(RowCall& call);
void size(RowCall& call);
void constant_of_shape(RowCall& call);
void range(RowCall& call);

// Layout and indexing.
void reshape(RowCall& call);
void flatten(RowCall& call);
void squeeze(RowCall& call);
void unsqueeze(RowCall& call);
void transpose(RowCall& call);
void expand(RowCall& call);
void tile(RowCall& call);
void concat(RowCall& call);
void split(RowCall& call);
void slice(RowCall& call);
void pad(RowCall& call);
void trilu(RowCall& call);
void one_hot(RowCall& call);
void gather(RowCall& call);
void gather_nd(RowCall& call);
void gather_elements(RowCall& call);
void scatter_elements(RowCall& call);

// Along lines.
void along_axis(RowCall& call);
void softmax(RowCall& call);
void scan(RowCall& call);
void reduce(RowCall& call);
void arg_reduce(RowCall& call);
void top_k(RowCall& call);
void layer_norm(RowCall& call);
void quantize(RowCall& call);

// Layers.
void matmul(RowCall& call);
void matmul_integer(RowCall& call);
void packed_matmul(RowCall& call);  // Its attributes K and N give the shape of its weights.
void qlinear_matmul(RowCall& call);
void matmul_top_k(RowCall& call);
void gemm(RowCall& call);
void einsum(RowCall& call);
void attend(RowCall& call);
void rotary(RowCall& call);
void recurrent(RowCall& call);
void image(RowCall& call);  // Any op on each image by itself.
void conv(RowCall& call);
void pool(RowCall& call);
void global_pool(RowCall& call);
void image_norm(RowCall& call);
void resize(RowCall& call);
void grid_sample(RowCall& call);
void samples(RowCall& call);  // Any op on each row of [samples, features].
void categories(RowCall& call);
void array_features(RowCall& call);

}  // namespace rows
}  // namespace winnow
