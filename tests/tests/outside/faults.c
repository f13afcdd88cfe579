// Preloaded into a program, this fails its calls on the files under $FAULT_PATH: number $FAULT_AT
// with EIO or, if $FAULT_FULL is set, that one and all later ones that need room with ENOSPC.
// It announces each fault on standard output.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_long calls;

static bool fails_on_path(const char *call, const char *path, bool needs_room) {
    const char *root = getenv("FAULT_PATH");
    bool full = getenv("FAULT_FULL") != NULL;
    if (strncmp(path, root, strlen(root)) != 0 || (full && !needs_room)) return false;
    long number = ++calls, first = atol(getenv("FAULT_AT"));
    if (full ? number < first : number != first) return false;
    dprintf(STDOUT_FILENO, "fault %s %s\n", call, path + strlen(root));
    errno = full ? ENOSPC : EIO;
    return true;
}

static bool fails_on_file(const char *call, int file, bool needs_room) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && fails_on_path(call, path, needs_room);
}

#define WRAP(name, result, parameters, arguments, fails, subject, needs_room) \
    result name parameters {                                                  \
        if (fails(#name, subject, needs_room)) return -1;                     \
        return ((result (*) parameters)dlsym(RTLD_NEXT, #name)) arguments;    \
    }

WRAP(read, ssize_t, (int f, void *b, size_t n), (f, b, n), fails_on_file, f, false)
WRAP(pread, ssize_t, (int f, void *b, size_t n, off_t at), (f, b, n, at), fails_on_file, f, false)
WRAP(pread64, ssize_t, (int f, void *b, size_t n, off64_t at), (f, b, n, at), fails_on_file, f, false)
WRAP(write, ssize_t, (int f, const void *b, size_t n), (f, b, n), fails_on_file, f, true)
WRAP(pwrite, ssize_t, (int f, const void *b, size_t n, off_t at), (f, b, n, at), fails_on_file, f, true)
WRAP(pwrite64, ssize_t, (int f, const void *b, size_t n, off64_t at), (f, b, n, at), fails_on_file, f, true)
WRAP(fsync, int, (int f), (f), fails_on_file, f, false)
WRAP(fdatasync, int, (int f), (f), fails_on_file, f, false)
WRAP(ftruncate, int, (int f, off_t n), (f, n), fails_on_file, f, true)
WRAP(ftruncate64, int, (int f, off64_t n), (f, n), fails_on_file, f, true)
WRAP(fallocate, int, (int f, int mode, off_t at, off_t n), (f, mode, at, n), fails_on_file, f, true)
WRAP(rename, int, (const char *from, const char *to), (from, to), fails_on_path, from, true)
WRAP(unlink, int, (const char *path), (path), fails_on_path, path, false)
