/* What Debian's libfaketime (0.9.10) needs beside it to put this suite a year ahead. `make test-next-year` preloads both. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define YEAR (365 * 86400L)

/* A keeper inherits only LD_ variables, so libfaketime's settings cannot come from the environment. */
char *getenv(const char *name) {
    if (strcmp(name, "FAKETIME") == 0) return "+365d";
    if (strcmp(name, "FAKETIME_DONT_FAKE_MONOTONIC") == 0) return "1";
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
    }
    return NULL;
}

/* libfaketime shifts the deadline of Python's time.sleep, although that is on the monotonic clock. */
int clock_nanosleep(clockid_t clock, int flags, const struct timespec *until, struct timespec *left) {
    if (syscall(SYS_clock_nanosleep, clock, flags, until, left) == 0) return 0;
    return errno;
}

/* libfaketime misses the calls by which Python and git read a file's times: a new file would look a year old. */
int fstatat64(int folder, const char *path, struct stat64 *facts, int flags) {
    if (syscall(SYS_newfstatat, folder, path, facts, flags) != 0) return -1;
    facts->st_atim.tv_sec += YEAR;
    facts->st_mtim.tv_sec += YEAR;
    facts->st_ctim.tv_sec += YEAR;
    return 0;
}

int stat64(const char *path, struct stat64 *facts) { return fstatat64(AT_FDCWD, path, facts, 0); }

int lstat64(const char *path, struct stat64 *facts) { return fstatat64(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW); }

int fstat64(int file, struct stat64 *facts) { return fstatat64(file, "", facts, AT_EMPTY_PATH); }

/* A time that is given to a file must read back the same. */
static int set_times(int folder, const char *path, const struct timespec given[2], int flags) {
    struct timespec real[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
    for (int index = 0; given && index < 2; index++) {
        real[index] = given[index];
        real[index].tv_sec -= YEAR;
    }
    return syscall(SYS_utimensat, folder, path, real, flags);
}

int utimensat(int folder, const char *path, const struct timespec given[2], int flags) {
    return set_times(folder, path, given, flags);
}

int futimens(int file, const struct timespec given[2]) { return set_times(file, NULL, given, 0); }

/* Each keeper would leave libfaketime's semaphore behind in /dev/shm. A fixed shift needs none. */
sem_t *sem_open(const char *name, int flags, ...) {
    if (strstr(name, "faketime")) return SEM_FAILED;
    va_list more;
    va_start(more, flags);
    mode_t mode = va_arg(more, mode_t);
    unsigned value = va_arg(more, unsigned);
    va_end(more);
    sem_t *(*real_sem_open)(const char *, int, ...) = dlsym(RTLD_NEXT, "sem_open");
    return real_sem_open(name, flags, mode, value);
}
