// RUN: stepwell opt %s --passes=linalg-split-reductions | filecheck %s

#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>

// CHECK-LABEL: @one_result
// CHECK: ["parallel", "reduction"]} ins(%{{.*}} : tensor<8x32768xi32>) outs(%{{.*}} : tensor<8xi32>)
// CHECK: ["reduction"]} ins(%{{.*}} : tensor<8xi32>) outs(%arg1 : tensor<i32>)
func.func @one_result(%x: tensor<262144xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [#i, #none], iterator_types = ["reduction"]} ins(%x : tensor<262144xi32>) outs(%y : tensor<i32>) {
  ^bb0(%a: i32, %sum: i32):
    %next = arith.addi %sum, %a : i32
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
    %next = arith.xori %sum, %a : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}

// CHECK-LABEL: @too_short
// CHECK-NEXT: ["reduction"]} ins(%arg0 : tensor<1000xi32>)
func.func @too_short(%x: tensor<1000xi32>, %y: tensor<i32>) -> tensor<i32> {
  %r = linalg.generic {indexing_maps = [#i, #none], iterator_types = ["reduction"]} ins(%x : tensor<1000xi32>) outs(%y : tensor<i32>) {
  ^bb0(%a: i32, %sum: i32):
    %next = arith.addi %sum, %a : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}
