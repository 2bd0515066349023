/* Calls one entry of a compiled program, for emulate.py: emulate LIBRARY SYMBOL THREADS
 *
 * Standard input has a count and then that many blocks, each a size and its bytes: the workspace, the weights, the
 * state, and the entry's buffers. Standard output gets the status and then the buffers as the call left them.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void *stepwell_pool_create(int threads);
void stepwell_pool_destroy(void *pool);
void stepwell_pool_run(void *pool, void *task, void *closure, int64_t count);

enum { FIRST_BUFFER = 3 };

static void take(void *into, size_t size) {
    if (!into || fread(into, 1, size, stdin) != size) exit(2);
}

int main(int argc, char **argv) {
    void *library = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int32_t (*entry)(void **buffers, void **call) = library ? dlsym(library, argv[2]) : NULL;
    if (!entry) {
        fprintf(stderr, "%s\n", argc == 4 ? dlerror() : "usage: emulate LIBRARY SYMBOL THREADS");
        return 1;
    }
    int64_t count;
    take(&count, sizeof count);
    int64_t sizes[count];
    void *blocks[count];
    for (int i = 0; i < count; i++) {
        take(&sizes[i], sizeof sizes[i]);
        blocks[i] = aligned_alloc(64, (sizes[i] / 64 + 1) * 64);
        take(blocks[i], sizes[i]);
    }

    int32_t cancel = 0;
    void *pool = stepwell_pool_create(atoi(argv[3]));
    void *call[] = {blocks[0], blocks[1], blocks[2], NULL, &cancel, pool ? stepwell_pool_run : NULL, pool, NULL, NULL};
    int32_t status = entry(blocks + FIRST_BUFFER, call);
    stepwell_pool_destroy(pool);

    fwrite(&status, sizeof status, 1, stdout);
    for (int i = FIRST_BUFFER; i < count; i++) fwrite(blocks[i], 1, sizes[i], stdout);
    return 0;
}
