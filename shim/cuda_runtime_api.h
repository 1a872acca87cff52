// TensorRT's headers take only these two handles from CUDA, so building needs no CUDA toolkit.
#pragma once

typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
