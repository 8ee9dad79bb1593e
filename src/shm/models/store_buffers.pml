/* Store buffers (total store order) and the fences of system/fence.hpp, for two threads.
 *
 * A relaxed or release store waits in its thread's buffer for any length of time, while the thread
 * goes on to load. So `light_fence` is no statement at all. Sequentially consistent stores and
 * read-modify-writes are plain assignments, after a `full_fence` if their thread has a buffer.
 * No thread loads a cell that it stores to. The includer defines CELLS.
 *
 * The further reorderings of Arm are not modelled.
 */

byte memory[CELLS];
chan buffer[2] = [4] of { byte, byte };

#define store(thread, cell, value) buffer[thread] ! cell, value
#define full_fence(thread) empty(buffer[thread])
#define heavy_fence() full_fence(0); full_fence(1)

active [2] proctype write_back() {
  byte cell, value;
end:
  do
  :: d_step { buffer[_pid] ? cell, value; memory[cell] = value; cell = 0; value = 0 }
  od
}
