// RUN: stepwell opt %s --passes=expand-ops | filecheck %s
// VALUES: integers=1:6

// CHECK-LABEL: @casts
// CHECK: %[[WIDE:.*]] = arith.extf %arg0 : tensor<8xf16> to tensor<8xf32>
// CHECK: arith.truncf %[[WIDE]] : tensor<8xf32> to tensor<8xbf16>
// CHECK: arith.mulf {{.*}} : tensor<8xf32>
// CHECK: arith.divf {{.*}} : tensor<8xf32>
func.func @casts(%h: tensor<8xf16>, %q: tensor<8xf4E2M1FN>, %x: tensor<8xf32>) -> (tensor<8xbf16>, tensor<8xf32>, tensor<8xf8E4M3FN>) {
  %b = arith.convertf %h to_nearest_even : tensor<8xf16> to tensor<8xbf16>
  %size = math.absf %x : tensor<8xf32>
  %scale = arith.truncf %size : tensor<8xf32> to tensor<8xf8E8M0FNU>
  %up = arith.scaling_extf %q, %scale fastmath<fast> : tensor<8xf4E2M1FN>, tensor<8xf8E8M0FNU> to tensor<8xf32>
  %down = arith.scaling_truncf %x, %size : tensor<8xf32>, tensor<8xf32> to tensor<8xf8E4M3FN>
  return %b, %up, %down : tensor<8xbf16>, tensor<8xf32>, tensor<8xf8E4M3FN>
}

// CHECK-LABEL: @floats
// CHECK: math.sin %arg0
// CHECK: math.cos %arg0
// CHECK: arith.maximumf
// CHECK: arith.minimumf
// CHECK: math.isnormal
func.func @floats(%x: vector<4xf32>, %y: vector<4xf32>) -> (vector<4xf32>, vector<4xf32>, vector<4xf32>) {
  %sin, %cos = math.sincos %x : vector<4xf32>
  %more = arith.maximumnumf %sin, %y : vector<4xf32>
  %less = arith.minimumnumf %cos, %y : vector<4xf32>
  %flushed = arith.flush_denormals %y : vector<4xf32>
  return %more, %less, %flushed : vector<4xf32>, vector<4xf32>, vector<4xf32>
}

// CHECK-LABEL: @borrow
// CHECK: arith.subi
// CHECK: arith.cmpi ult
func.func @borrow(%x: tensor<?xi8>) -> (tensor<?xi8>, tensor<?xi1>) {
  %y = math.ctlz %x : tensor<?xi8>
  %diff, %borrow = arith.subui_extended %x, %y : tensor<?xi8>, tensor<?xi1>
  return %diff, %borrow : tensor<?xi8>, tensor<?xi1>
}

// CHECK-LABEL: @complex
// CHECK: complex.pow {{.*}} : complex<f64>
// CHECK: arith.shli
// CHECK: arith.shrui
func.func @complex(%z: complex<f32>, %n: i32, %x: f64) -> (complex<f32>, i64, complex<f32>) {
  %power = complex.powi %z, %n : complex<f32>, i32
  %bits = complex.bitcast %z : complex<f32> to i64
  %parts = complex.bitcast %x : f64 to complex<f32>
  return %power, %bits, %parts : complex<f32>, i64, complex<f32>
}

// CHECK-LABEL: @indices
// CHECK-NOT: affine.
// CHECK: return
func.func @indices(%i: index, %n: index, %v: vector<4xindex>) -> (index, index, index, index, vector<4xindex>) {
  %flat = affine.linearize_index [%i, %n, %i] by (7, %n) : index
  %bounded = affine.linearize_index disjoint [%i, %n] by (6, 9) : index
  %d:3 = affine.delinearize_index %flat into (100, %n, 3) : index, index, index
  %w:2 = affine.delinearize_index %v into (%n) : vector<4xindex>, vector<4xindex>
  %swapped = affine.linearize_index [%w#1, %w#0] by (5) : vector<4xindex>
  return %d#0, %d#1, %d#2, %bounded, %swapped : index, index, index, index, vector<4xindex>
}

// CHECK-LABEL: @reshape
// CHECK: memref.reinterpret_cast %arg0 to offset: [0], sizes: [3, 8], strides: [8, 1]
// CHECK: cf.assert
// CHECK: memref.reinterpret_cast {{.*}} to memref<2x?x4xf32>
func.func @reshape(%m: memref<4x6xf32>, %i: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %two = memref.alloca() : memref<2xindex>
  memref.store %c3, %two[%c0] : memref<2xindex>
  memref.store %c8, %two[%c1] : memref<2xindex>
  %three = memref.alloca() : memref<3xindex>
  memref.store %c2, %three[%c0] : memref<3xindex>
  memref.store %c3, %three[%c1] : memref<3xindex>
  memref.store %c4, %three[%c2] : memref<3xindex>
  %aligned = memref.assume_alignment %m, 4 : memref<4x6xf32>
  %rows = memref.reshape %aligned(%two) : (memref<4x6xf32>, memref<2xindex>) -> memref<3x8xf32>
  %cube = memref.reshape %rows(%three) : (memref<3x8xf32>, memref<3xindex>) -> memref<2x?x4xf32>
  %x = memref.load %rows[%c2, %i] : memref<3x8xf32>
  memref.store %x, %cube[%c1, %c0, %c1] : memref<2x?x4xf32>
  return %x : f32
}

// CHECK-LABEL: @signedness
// CHECK-COUNT-2: tensor.bitcast
func.func @signedness(%x: tensor<4xui8>) -> tensor<4xui8> {
  %signless = builtin.unrealized_conversion_cast %x : tensor<4xui8> to tensor<4xi8>
  %zero = arith.constant dense<0> : tensor<4xi8>
  %negated = arith.subi %zero, %signless : tensor<4xi8>
  %y = builtin.unrealized_conversion_cast %negated : tensor<4xi8> to tensor<4xui8>
  return %y : tensor<4xui8>
}
