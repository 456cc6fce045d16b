// Never launched. Once loaded, it shows which architecture's code the driver has picked for this GPU.

extern "C" __global__ void empty() {}
