# Stands for the weights during a link. LLD puts a discardable section last, where it can grow afterwards.
.section .weights, "drD"
.globl model_weights
model_weights:
.byte 0
