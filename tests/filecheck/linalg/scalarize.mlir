// RUN: stepwell opt %s --passes=tensor-decompose,linalg-scalarize | filecheck %s

// CHECK-LABEL: @counter
// CHECK: scf.while {{.*}} : (i32, tensor<4xf32>) -> (i32, tensor<4xf32>)
// CHECK: arith.cmpi slt, {{.*}} : i32
// CHECK-NEXT: scf.condition
// CHECK-NOT: tensor<i32>
// CHECK: linalg.generic {{.*}}tensor<4xf32>
// CHECK: tensor.from_elements
// CHECK-NEXT: return
func.func @counter(%x: tensor<4xf32>) -> (tensor<i32>, tensor<4xf32>) {
  %zero = arith.constant dense<0> : tensor<i32>
  %one = arith.constant dense<1> : tensor<i32>
  %r:2 = scf.while (%i = %zero, %t = %x) : (tensor<i32>, tensor<4xf32>) -> (tensor<i32>, tensor<4xf32>) {
    %n = tensor.extract %i[] : tensor<i32>
    %three = arith.constant 3 : i32
    %more = arith.cmpi slt, %n, %three : i32
    scf.condition(%more) %i, %t : tensor<i32>, tensor<4xf32>
  } do {
  ^bb0(%i: tensor<i32>, %t: tensor<4xf32>):
    %next = arith.addi %i, %one : tensor<i32>
    %twice = arith.addf %t, %t : tensor<4xf32>
    scf.yield %next, %twice : tensor<i32>, tensor<4xf32>
  }
  return %r#0, %r#1 : tensor<i32>, tensor<4xf32>
}

// CHECK-LABEL: @one_element_of_a_larger_tensor
// CHECK-NOT: linalg.generic
// CHECK: tensor.extract %arg0[%c2, %c1]
// CHECK: math.exp %{{.*}} : f32
func.func @one_element_of_a_larger_tensor(%x: tensor<3x4xf32>) -> tensor<1x1xf32> {
  %one = tensor.extract_slice %x[2, 1] [1, 1] [1, 1] : tensor<3x4xf32> to tensor<1x1xf32>
  %r = math.exp %one : tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}

// CHECK-LABEL: @a_reduction_stays
// CHECK-NEXT: linalg.reduce
func.func @a_reduction_stays(%x: tensor<5xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.reduce { arith.addi } ins(%x : tensor<5xi32>) outs(%y : tensor<i32>) dimensions = [0]
  return %r : tensor<i32>
}
