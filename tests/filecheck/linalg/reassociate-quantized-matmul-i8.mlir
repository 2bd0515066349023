// RUN: stepwell opt %s --passes=reassociate-quantized-matmul{activations=i8} | filecheck %s
// VALUES: tolerance=5e-2

#ngk = affine_map<(n, g, k) -> (n, g, k)>
#ng = affine_map<(n, g, k) -> (n, g)>
#gk = affine_map<(n, g, k) -> (g, k)>
#n = affine_map<(n, g, k) -> (n)>

// Groups that are too long for activations in i16 fit with those in i8.
// CHECK-LABEL: @long_groups
// CHECK: arith.trunci %{{.*}} : i32 to i8
// CHECK: ins(%arg0, %{{.*}} : tensor<12x2x512xi8>, tensor<2x512xi8>) outs(%{{.*}} : tensor<12x2xi32>)
func.func @long_groups(%q: tensor<12x2x512xi8>, %scale: tensor<12x2xf32>, %zero: tensor<12x2xf32>, %x: tensor<2x512xf32>) -> tensor<12xf32> {
  %e = tensor.empty() : tensor<12x2x512xf32>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<12x2x512xi8>, tensor<12x2xf32>, tensor<12x2xf32>) outs(%e : tensor<12x2x512xf32>) {
  ^bb0(%code: i8, %s: f32, %z: f32, %out: f32):
    %wide = arith.extui %code : i8 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %z : f32
    %weight = arith.mulf %centred, %s : f32
    linalg.yield %weight : f32
  } -> tensor<12x2x512xf32>
  %start = arith.constant dense<0.0> : tensor<12xf32>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<2x512xf32>, tensor<12x2x512xf32>) outs(%start : tensor<12xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<12xf32>
  return %y : tensor<12xf32>
}
