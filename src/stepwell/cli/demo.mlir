// One pre-norm transformer block: 128 tokens, width 256, 8 heads of 32, and a hidden layer of 1024.
// `stepwell demo` binds every argument but the first.

func.func @main(%x: tensor<128x256xf32>, %gain1: tensor<256xf32>,
                %wq: tensor<256x256xf32>, %wk: tensor<256x256xf32>, %wv: tensor<256x256xf32>, %wo: tensor<256x256xf32>,
                %gain2: tensor<256xf32>, %up: tensor<256x1024xf32>, %bias: tensor<1024xf32>,
                %down: tensor<1024x256xf32>) -> tensor<128x256xf32> {
  %normed = call @layer_norm(%x, %gain1) : (tensor<128x256xf32>, tensor<256xf32>) -> tensor<128x256xf32>
  %q = call @heads(%normed, %wq) : (tensor<128x256xf32>, tensor<256x256xf32>) -> tensor<128x8x32xf32>
  %k = call @heads(%normed, %wk) : (tensor<128x256xf32>, tensor<256x256xf32>) -> tensor<128x8x32xf32>
  %v = call @heads(%normed, %wv) : (tensor<128x256xf32>, tensor<256x256xf32>) -> tensor<128x8x32xf32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [1] x [1], contracting_dims = [2] x [2]
      : (tensor<128x8x32xf32>, tensor<128x8x32xf32>) -> tensor<8x128x128xf32>
  %scale = stablehlo.constant dense<0.176776695> : tensor<8x128x128xf32>
  %scaled = stablehlo.multiply %scores, %scale : tensor<8x128x128xf32>
  %shares = call @softmax(%scaled) : (tensor<8x128x128xf32>) -> tensor<8x128x128xf32>
  %mixed = stablehlo.dot_general %shares, %v, batching_dims = [0] x [1], contracting_dims = [2] x [0]
      : (tensor<8x128x128xf32>, tensor<128x8x32xf32>) -> tensor<8x128x32xf32>
  %by_token = stablehlo.transpose %mixed, dims = [1, 0, 2] : (tensor<8x128x32xf32>) -> tensor<128x8x32xf32>
  %merged = stablehlo.reshape %by_token : (tensor<128x8x32xf32>) -> tensor<128x256xf32>
  %attended = stablehlo.dot %merged, %wo : (tensor<128x256xf32>, tensor<256x256xf32>) -> tensor<128x256xf32>
  %y = stablehlo.add %x, %attended : tensor<128x256xf32>

  %normed2 = call @layer_norm(%y, %gain2) : (tensor<128x256xf32>, tensor<256xf32>) -> tensor<128x256xf32>
  %wide = stablehlo.dot %normed2, %up : (tensor<128x256xf32>, tensor<256x1024xf32>) -> tensor<128x1024xf32>
  %biases = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<1024xf32>) -> tensor<128x1024xf32>
  %biased = stablehlo.add %wide, %biases : tensor<128x1024xf32>
  %gate = stablehlo.logistic %biased : tensor<128x1024xf32>
  %hidden = stablehlo.multiply %biased, %gate : tensor<128x1024xf32>
  %narrow = stablehlo.dot %hidden, %down : (tensor<128x1024xf32>, tensor<1024x256xf32>) -> tensor<128x256xf32>
  %result = stablehlo.add %y, %narrow : tensor<128x256xf32>
  return %result : tensor<128x256xf32>
}

func.func private @heads(%x: tensor<128x256xf32>, %w: tensor<256x256xf32>) -> tensor<128x8x32xf32> {
  %product = stablehlo.dot %x, %w : (tensor<128x256xf32>, tensor<256x256xf32>) -> tensor<128x256xf32>
  %split = stablehlo.reshape %product : (tensor<128x256xf32>) -> tensor<128x8x32xf32>
  return %split : tensor<128x8x32xf32>
}

func.func private @mean(%x: tensor<128x256xf32>) -> tensor<128xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<128x256xf32>, tensor<f32>) -> tensor<128xf32>
  %count = stablehlo.constant dense<256.0> : tensor<128xf32>
  %mean = stablehlo.divide %sum, %count : tensor<128xf32>
  return %mean : tensor<128xf32>
}

func.func private @layer_norm(%x: tensor<128x256xf32>, %gain: tensor<256xf32>) -> tensor<128x256xf32> {
  %mean = call @mean(%x) : (tensor<128x256xf32>) -> tensor<128xf32>
  %means = stablehlo.broadcast_in_dim %mean, dims = [0] : (tensor<128xf32>) -> tensor<128x256xf32>
  %centred = stablehlo.subtract %x, %means : tensor<128x256xf32>
  %squares = stablehlo.multiply %centred, %centred : tensor<128x256xf32>
  %variance = call @mean(%squares) : (tensor<128x256xf32>) -> tensor<128xf32>
  %epsilon = stablehlo.constant dense<1.0e-05> : tensor<128xf32>
  %padded = stablehlo.add %variance, %epsilon : tensor<128xf32>
  %scale = stablehlo.rsqrt %padded : tensor<128xf32>
  %scales = stablehlo.broadcast_in_dim %scale, dims = [0] : (tensor<128xf32>) -> tensor<128x256xf32>
  %gains = stablehlo.broadcast_in_dim %gain, dims = [1] : (tensor<256xf32>) -> tensor<128x256xf32>
  %unit = stablehlo.multiply %centred, %scales : tensor<128x256xf32>
  %result = stablehlo.multiply %unit, %gains : tensor<128x256xf32>
  return %result : tensor<128x256xf32>
}

func.func private @softmax(%x: tensor<8x128x128xf32>) -> tensor<8x128x128xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %peak = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [2]
      : (tensor<8x128x128xf32>, tensor<f32>) -> tensor<8x128xf32>
  %peaks = stablehlo.broadcast_in_dim %peak, dims = [0, 1] : (tensor<8x128xf32>) -> tensor<8x128x128xf32>
  %shifted = stablehlo.subtract %x, %peaks : tensor<8x128x128xf32>
  %powers = stablehlo.exponential %shifted : tensor<8x128x128xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %total = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<8x128x128xf32>, tensor<f32>) -> tensor<8x128xf32>
  %totals = stablehlo.broadcast_in_dim %total, dims = [0, 1] : (tensor<8x128xf32>) -> tensor<8x128x128xf32>
  %result = stablehlo.divide %powers, %totals : tensor<8x128x128xf32>
  return %result : tensor<8x128x128xf32>
}
