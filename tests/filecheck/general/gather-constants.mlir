// RUN: stepwell opt %s --passes=canonicalize | filecheck %s

// CHECK-LABEL: func.func @once_and_first
// CHECK-NEXT: %[[TWO:.*]] = arith.constant 2 : i32
// CHECK-NEXT: %[[SEVEN:.*]] = arith.constant 7 : i32
// CHECK-NEXT: %[[X:.*]] = arith.muli %arg0, %[[TWO]]
// CHECK-NEXT: %[[Y:.*]] = arith.xori %[[X]], %[[SEVEN]]
// CHECK-NEXT: arith.addi %[[Y]], %[[TWO]]
func.func @once_and_first(%a: i32) -> i32 {
  %two = arith.constant 2 : i32
  %x = arith.muli %a, %two : i32
  %seven = arith.constant 7 : i32
  %y = arith.xori %x, %seven : i32
  %again = arith.constant 2 : i32
  %z = arith.addi %y, %again : i32
  return %z : i32
}
