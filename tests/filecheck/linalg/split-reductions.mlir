// RUN: stepwell opt %s --passes=linalg-split-reductions --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s

#i = affine_map<(i) -> (i)>
#ij = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>
#none = affine_map<(i) -> ()>

// CHECK-LABEL: @one_result
// CHECK: ["parallel", "reduction"]} ins(%{{.*}} : tensor<8x32768xi32>) outs(%{{.*}} : tensor<8xi32>)
// CHECK: ["reduction"]} ins(%{{.*}} : tensor<8xi32>) outs(%arg1 : tensor<i32>)
func.func @one_result(%x: tensor<262144xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [#i, #none], iterator_types = ["reduction"]} ins(%x : tensor<262144xi32>) outs(%y : tensor<i32>) {
  ^bb0(%a: i32, %sum: i32):
    %square = arith.muli %a, %a : i32
    %next = arith.addi %sum, %square : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}

// CHECK-LABEL: @with_a_short_last_piece
// CHECK: ["parallel", "reduction"]}{{.*}} outs(%{{.*}} : tensor<7xi32>)
// CHECK: ["reduction"]} ins(%{{.*}} : tensor<7xi32>) outs(%arg1 : tensor<i32>)
// CHECK: ["reduction"]}
func.func @with_a_short_last_piece(%x: tensor<262147xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [#i, #none], iterator_types = ["reduction"]} ins(%x : tensor<262147xi32>) outs(%y : tensor<i32>) {
  ^bb0(%a: i32, %sum: i32):
    %square = arith.muli %a, %a : i32
    %next = arith.addi %sum, %square : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}

// CHECK-LABEL: @too_short
// CHECK-NEXT: ["reduction"]} ins(%arg0 : tensor<1000xi32>)
func.func @too_short(%x: tensor<1000xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [#i, #none], iterator_types = ["reduction"]} ins(%x : tensor<1000xi32>) outs(%y : tensor<i32>) {
  ^bb0(%a: i32, %sum: i32):
    %square = arith.muli %a, %a : i32
    %next = arith.addi %sum, %square : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}

// CHECK-LABEL: @rows_that_are_far_apart
// CHECK: ins(%{{.*}} : tensor<2x32x16384xi32>) outs(%{{.*}} : tensor<2x16384xi32>)
func.func @rows_that_are_far_apart(%x: tensor<64x16384xi32>, %y: tensor<16384xi32>) -> tensor<16384xi32> {
  %r = linalg.generic {indexing_maps = [#ij, #column], iterator_types = ["reduction", "parallel"]} ins(%x : tensor<64x16384xi32>) outs(%y : tensor<16384xi32>) {
  ^bb0(%a: i32, %sum: i32):
    %next = arith.maxsi %sum, %a : i32
    linalg.yield %next : i32
  } -> tensor<16384xi32>
  return %r : tensor<16384xi32>
}

// CHECK-LABEL: @the_order_matters
// CHECK-NEXT: ins(%arg0 : tensor<64x16384xi32>)
func.func @the_order_matters(%x: tensor<64x16384xi32>, %y: tensor<16384xi32>) -> tensor<16384xi32> {
  %r = linalg.generic {indexing_maps = [#ij, #column], iterator_types = ["reduction", "parallel"]} ins(%x : tensor<64x16384xi32>) outs(%y : tensor<16384xi32>) {
  ^bb0(%a: i32, %sum: i32):
    %next = arith.subi %sum, %a : i32
    linalg.yield %next : i32
  } -> tensor<16384xi32>
  return %r : tensor<16384xi32>
}
