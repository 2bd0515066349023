// RUN: stepwell opt %s --passes=stablehlo-to-linalg --split-input-file | filecheck %s

// CHECK-LABEL: module @signatures {
// CHECK: func.func @main(
// CHECK-SAME: tensor<4xi8> {stepwell.abi.encoding = tensor<4xui8>, stepwell.abi.output = 0 : index}
// CHECK-SAME: tensor<4xi8> {user.note = "kept"})
// CHECK-SAME: -> (tensor<4xi8> {stepwell.abi.encoding = tensor<4xui8>}) {
// CHECK: arith.maxui
// CHECK-NOT: stablehlo
module @signatures attributes {mhlo.num_replicas = 1 : i32} {
  func.func @main(%x: tensor<4xui8> {tf.aliasing_output = 0 : i32, mhlo.layout_mode = "default"},
                  %y: tensor<4xi8> {user.note = "kept"}) -> (tensor<4xui8> {jax.result_info = "r"})
      attributes {jax.uses_shape_polymorphism = false} {
    %u = stablehlo.convert %y : (tensor<4xi8>) -> tensor<4xui8>
    %r = stablehlo.maximum %x, %u : tensor<4xui8>
    return %r : tensor<4xui8>
  }
}

// -----

// Ops of other dialects become signless too.
// CHECK: ml_program.global private mutable @total(dense<[-56, 1]> : tensor<2xi8>) : tensor<2xi8>
// CHECK-LABEL: func.func @other_dialects
// CHECK: ml_program.global_load @total : tensor<2xi8>
// CHECK: scf.for {{.*}} -> (tensor<2xi8>)
// CHECK: arith.minui
// CHECK: cf.br ^{{.*}}(%{{.*}} : tensor<2xi8>)
ml_program.global private mutable @total(dense<[200, 1]> : tensor<2xui8>) : tensor<2xui8>
func.func @other_dialects(%x: tensor<2xui8>) -> tensor<2xui8> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %total = ml_program.global_load @total : tensor<2xui8>
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %total) -> (tensor<2xui8>) {
    %b = stablehlo.minimum %a, %x : tensor<2xui8>
    %c = stablehlo.not %b : tensor<2xui8>
    scf.yield %c : tensor<2xui8>
  }
  cf.br ^end(%r : tensor<2xui8>)
^end(%result: tensor<2xui8>):
  ml_program.global_store @total = %result : tensor<2xui8>
  return %result : tensor<2xui8>
}
