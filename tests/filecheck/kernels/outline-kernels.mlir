// RUN: stepwell opt %s --passes=outline-kernels | filecheck %s

#i = affine_map<(i) -> (i)>

// CHECK: func.func private @[[EXP:elementwise_[0-9]+]](
// CHECK-NOT: func.func private
// CHECK: func.func @alike
// CHECK-NEXT: call @[[EXP]](%arg0, %arg1)
// CHECK-NEXT: call @[[EXP]](%arg1, %arg2)
func.func @alike(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<8xf32>) {
  linalg.exp ins(%a : memref<8xf32>) outs(%b : memref<8xf32>)
  linalg.exp ins(%b : memref<8xf32>) outs(%c : memref<8xf32>)
  return
}

// CHECK: func.func private @[[COPY:copy_[0-9]+]](
// CHECK-NOT: func.func private
// CHECK: func.func @offsets_are_parameters
// CHECK: call @[[COPY]](%arg0, %c2, %arg1)
// CHECK: call @[[COPY]](%arg0, %c5, %arg2)
func.func @offsets_are_parameters(%m: memref<9xf32>, %a: memref<4xf32>, %b: memref<4xf32>) {
  %low = memref.subview %m[2] [4] [1] : memref<9xf32> to memref<4xf32, strided<[1], offset: 2>>
  %high = memref.subview %m[5] [4] [1] : memref<9xf32> to memref<4xf32, strided<[1], offset: 5>>
  linalg.copy ins(%low : memref<4xf32, strided<[1], offset: 2>>) outs(%a : memref<4xf32>)
  linalg.copy ins(%high : memref<4xf32, strided<[1], offset: 5>>) outs(%b : memref<4xf32>)
  return
}

// CHECK: func.func private @[[PLUS:elementwise_[0-9]+]](
// CHECK: func.func private @[[MINUS:elementwise_[0-9]+]](
// CHECK: func.func @the_signs_of_zero_differ
// CHECK: call @[[PLUS]](
// CHECK: call @[[MINUS]](
func.func @the_signs_of_zero_differ(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<8xf32>) {
  %plus = arith.constant 0.0 : f32
  %minus = arith.constant -0.0 : f32
  linalg.generic {indexing_maps = [#i, #i], iterator_types = ["parallel"]} ins(%a : memref<8xf32>) outs(%b : memref<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %product = arith.mulf %in, %plus : f32
    %inverse = arith.divf %in, %product : f32
    linalg.yield %inverse : f32
  }
  linalg.generic {indexing_maps = [#i, #i], iterator_types = ["parallel"]} ins(%a : memref<8xf32>) outs(%c : memref<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %product = arith.mulf %in, %minus : f32
    %inverse = arith.divf %in, %product : f32
    linalg.yield %inverse : f32
  }
  return
}

// The order of its iterations matters, so it is left to plain loops.
// CHECK-LABEL: func.func @overlapping
// CHECK-NOT: call
// CHECK: linalg.copy
func.func @overlapping(%m: memref<9xf32>) {
  %low = memref.subview %m[0] [8] [1] : memref<9xf32> to memref<8xf32, strided<[1]>>
  %high = memref.subview %m[1] [8] [1] : memref<9xf32> to memref<8xf32, strided<[1], offset: 1>>
  linalg.copy ins(%high : memref<8xf32, strided<[1], offset: 1>>) outs(%low : memref<8xf32, strided<[1]>>)
  return
}
