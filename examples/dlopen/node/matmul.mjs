// Quantizes a matrix to NF4 and multiplies by it, on the CPU and off the event loop: node matmul.mjs [LIBRARY]
import assert from "node:assert/strict";
import { promisify } from "node:util";
import koffi from "koffi";

const library = koffi.load(process.argv[2] ?? "libmixprec.so.1");
const STREAM_HOST = -1;
const lastError = library.func("const char *mxp_last_error()");
const statusString = library.func("const char *mxp_status_string(int32_t status)");
const quantize = library.func(`int32_t mxp_quantize_blockwise_f32_nf4(const float *code, const float *input,
  uint8_t *packed, float *absmax, int64_t blocksize, int64_t n, intptr_t stream)`);
const matmul = library.func(`int32_t mxp_matmul_f32_nf4(const float *x, const uint8_t *packed, const float *absmax,
  float *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace, size_t bytes, intptr_t stream)`);

// Row r holds r + 1 with alternating signs, which NF4 keeps exactly.
const [n, k, block] = [4, 128, 64];
const weight = Float32Array.from({ length: n * k }, (_, i) => (Math.floor(i / k) + 1) * (-1) ** i);
const x = Float32Array.from({ length: k }, (_, i) => i);
const [packed, absmax, y] = [new Uint8Array((n * k) / 2), new Float32Array((n * k) / block), new Float32Array(n)];

// A typed array is passed as its own memory, with no copy.
if (quantize(null, weight, packed, absmax, block, n * k, STREAM_HOST) !== 0) throw new Error(lastError());

// An asynchronous call runs on a worker, and a failure's message stays with that thread. Only the status comes back.
const status = await promisify(matmul.async)(x, packed, absmax, y, 1, n, k, block, null, 0, STREAM_HOST);
if (status !== 0) throw new Error(statusString(status));

console.log(`y = ${y.join(" ")}`);
const expected = y.map((_, row) => x.reduce((sum, value, i) => sum + value * weight[row * k + i], 0));
assert.deepEqual(y, expected);
