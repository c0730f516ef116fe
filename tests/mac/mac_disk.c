/* A disk that treats names as a Mac's does: it ignores case and Unicode form, and keeps both as they were first given.
 *
 *     mac_disk STORAGE MOUNT_POINT
 *
 * It passes each call on to the folder STORAGE. The kernel itself serves locks, FIFOs, sockets and mmap.
 *
 * A *node* is what the kernel takes for one file. Linux skips a rename between two names of one node, and lets a folder
 * have only one name. So a name that is spelled otherwise than it is stored gets a node of its own.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 35
#include <dirent.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unicase.h>
#include <uninorm.h>
#include <unistd.h>

/* The kernel may remember folders down to each test's own. Below that, another spelling could change one unseen. */
#define REMEMBERED_DEPTH 3

struct node {
    ino_t inode;
    uint64_t spelling; /* 0 for the stored one. */
    uint64_t lookups;
    int depth;
    int fd;
    char path[32]; /* For the calls that take no O_PATH descriptor. */
};

static struct node root;
static void *nodes;

static struct node *node_of(fuse_ino_t id) { return id == FUSE_ROOT_ID ? &root : (struct node *)id; }

static void reply_status(fuse_req_t request, int result) { fuse_reply_err(request, result < 0 ? errno : 0); }

static int compare_nodes(const void *first, const void *second) {
    const struct node *one = first, *other = second;
    if (one->inode != other->inode) return one->inode < other->inode ? -1 : 1;
    return (one->spelling > other->spelling) - (one->spelling < other->spelling);
}

static int is_ascii(const char *name) {
    for (; *name; name++)
        if (*name & 0x80) return 0;
    return 1;
}

static int is_same_name(const char *one, const char *other) {
    if (is_ascii(one) && is_ascii(other)) return !strcasecmp(one, other);
    int order = 1;
    u8_casecmp((uint8_t *)one, strlen(one), (uint8_t *)other, strlen(other), NULL, UNINORM_NFD, &order);
    return !order;
}

/* The name as the folder has it, which is written into `found`. Or `name` itself, if it is exact or free. */
static const char *stored_name(struct node *folder, const char *name, char found[NAME_MAX + 1]) {
    struct stat facts;
    if (!fstatat(folder->fd, name, &facts, AT_SYMLINK_NOFOLLOW)) return name;
    DIR *listing = fdopendir(openat(folder->fd, ".", O_RDONLY));
    if (!listing) return name;
    struct dirent *entry;
    while ((entry = readdir(listing)) && !is_same_name(entry->d_name, name)) continue;
    if (entry) name = strcpy(found, entry->d_name);
    closedir(listing);
    return name;
}

static int find_entry(fuse_ino_t parent, const char *name, struct fuse_entry_param *entry) {
    char found[NAME_MAX + 1];
    struct node *folder = node_of(parent);
    const char *stored = stored_name(folder, name, found);
    memset(entry, 0, sizeof *entry);
    if (fstatat(folder->fd, stored, &entry->attr, AT_SYMLINK_NOFOLLOW)) return -1;
    int is_folder = S_ISDIR(entry->attr.st_mode);
    struct node wanted = {entry->attr.st_ino, is_folder ? folder->spelling : 0, 0, folder->depth + 1};
    if (stored != name)
        for (const char *letter = name; *letter; letter++) wanted.spelling = wanted.spelling * 131 + *letter;
    struct node **known = tfind(&wanted, &nodes, compare_nodes);
    if (!known) {
        wanted.fd = openat(folder->fd, stored, O_PATH | O_NOFOLLOW);
        if (wanted.fd < 0) return -1;
        sprintf(wanted.path, "/proc/self/fd/%d", wanted.fd);
        known = tsearch(memcpy(malloc(sizeof wanted), &wanted, sizeof wanted), &nodes, compare_nodes);
    }
    (*known)->lookups++;
    entry->ino = (fuse_ino_t)*known;
    if (is_folder && !wanted.spelling && wanted.depth <= REMEMBERED_DEPTH) entry->entry_timeout = 3600;
    return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name) {
    struct fuse_entry_param entry;
    if (find_entry(parent, name, &entry)) reply_status(request, -1);
    else fuse_reply_entry(request, &entry);
}

static void reply_made(fuse_req_t request, fuse_ino_t parent, const char *name, int result) {
    if (result < 0) reply_status(request, result);
    else on_lookup(request, parent, name);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups) {
    struct node *node = node_of(id);
    node->lookups -= lookups;
    if (node != &root && !node->lookups) {
        tdelete(node, &nodes, compare_nodes);
        close(node->fd);
        free(node);
    }
    fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    struct stat facts;
    if (fstat(node_of(id)->fd, &facts)) reply_status(request, -1);
    else fuse_reply_attr(request, &facts, 0);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *new, int which, struct fuse_file_info *file) {
    const char *path = node_of(id)->path;
    struct timespec times[2] = {new->st_atim, new->st_mtim};
    if (!(which & FUSE_SET_ATTR_ATIME)) times[0].tv_nsec = UTIME_OMIT;
    if (!(which & FUSE_SET_ATTR_MTIME)) times[1].tv_nsec = UTIME_OMIT;
    if (which & FUSE_SET_ATTR_ATIME_NOW) times[0].tv_nsec = UTIME_NOW;
    if (which & FUSE_SET_ATTR_MTIME_NOW) times[1].tv_nsec = UTIME_NOW;
    int failed = (which & FUSE_SET_ATTR_MODE && chmod(path, new->st_mode)) ||
                 (which & FUSE_SET_ATTR_UID && chown(path, new->st_uid, -1)) ||
                 (which & FUSE_SET_ATTR_GID && chown(path, -1, new->st_gid)) ||
                 (which & FUSE_SET_ATTR_SIZE && truncate(path, new->st_size)) || utimensat(AT_FDCWD, path, times, 0);
    if (failed) reply_status(request, -1);
    else on_getattr(request, id, file);
}

static void on_access(fuse_req_t request, fuse_ino_t id, int mode) {
    reply_status(request, access(node_of(id)->path, mode));
}

static void on_readlink(fuse_req_t request, fuse_ino_t id) {
    char text[PATH_MAX + 1] = {0};
    if (readlinkat(node_of(id)->fd, "", text, PATH_MAX) < 0) reply_status(request, -1);
    else fuse_reply_readlink(request, text);
}

/* The kernel has looked a name up before it makes it, so these five are given only free ones. */

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device) {
    reply_made(request, parent, name, mknodat(node_of(parent)->fd, name, mode, device));
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode) {
    reply_made(request, parent, name, mkdirat(node_of(parent)->fd, name, mode));
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t parent, const char *name) {
    reply_made(request, parent, name, symlinkat(text, node_of(parent)->fd, name));
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name) {
    int result = linkat(AT_FDCWD, node_of(id)->path, node_of(parent)->fd, name, AT_SYMLINK_FOLLOW);
    reply_made(request, parent, name, result);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *file) {
    struct fuse_entry_param entry;
    int fd = openat(node_of(parent)->fd, name, file->flags | O_CREAT, mode);
    file->fh = fd;
    if (fd < 0 || find_entry(parent, name, &entry)) reply_status(request, -1);
    else fuse_reply_create(request, &entry, file);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name) {
    char found[NAME_MAX + 1];
    reply_status(request, unlinkat(node_of(parent)->fd, stored_name(node_of(parent), name, found), 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name) {
    char found[NAME_MAX + 1];
    reply_status(request, unlinkat(node_of(parent)->fd, stored_name(node_of(parent), name, found), AT_REMOVEDIR));
}

/* A file that is renamed over another keeps that one's spelling. Renamed to its own name, it takes the new spelling. */
static void on_rename(fuse_req_t request, fuse_ino_t old_parent, const char *old_name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags) {
    char old_found[NAME_MAX + 1], new_found[NAME_MAX + 1];
    struct node *from = node_of(old_parent), *to = node_of(new_parent);
    const char *source = stored_name(from, old_name, old_found);
    const char *target = stored_name(to, new_name, new_found);
    if (from->inode == to->inode && !strcmp(source, target)) target = new_name;
    reply_status(request, renameat2(from->fd, source, to->fd, target, flags));
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    int fd = open(node_of(id)->path, file->flags & ~O_NOFOLLOW);
    file->fh = fd;
    if (fd < 0) reply_status(request, -1);
    else fuse_reply_open(request, file);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    reply_status(request, close(file->fh));
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *file) {
    char *bytes = malloc(size);
    ssize_t count = pread(file->fh, bytes, size, offset);
    if (count < 0) reply_status(request, -1);
    else fuse_reply_buf(request, bytes, count);
    free(bytes);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file) {
    ssize_t count = pwrite(file->fh, bytes, size, offset);
    if (count < 0) reply_status(request, -1);
    else fuse_reply_write(request, count);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *file) {
    char *listed = malloc(size), *answer = malloc(size);
    lseek(file->fh, offset, SEEK_SET);
    ssize_t count = getdents64(file->fh, listed, size);
    size_t used = 0;
    for (ssize_t position = 0; position < count;) {
        struct dirent64 *entry = (struct dirent64 *)(listed + position);
        struct stat facts = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        size_t needed = fuse_add_direntry(request, answer + used, size - used, entry->d_name, &facts, entry->d_off);
        if (needed > size - used) break;
        used += needed;
        position += entry->d_reclen;
    }
    if (count < 0) reply_status(request, -1);
    else fuse_reply_buf(request, answer, used);
    free(listed);
    free(answer);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id) {
    struct statvfs facts;
    if (fstatvfs(root.fd, &facts)) reply_status(request, -1);
    else fuse_reply_statfs(request, &facts);
}

static const struct fuse_lowlevel_ops operations = {
    .lookup = on_lookup, .forget = on_forget, .getattr = on_getattr, .setattr = on_setattr, .access = on_access,
    .readlink = on_readlink, .mknod = on_mknod, .mkdir = on_mkdir, .symlink = on_symlink, .link = on_link,
    .create = on_create, .unlink = on_unlink, .rmdir = on_rmdir, .rename = on_rename, .open = on_open,
    .release = on_release, .read = on_read, .write = on_write, .opendir = on_open, .readdir = on_readdir,
    .releasedir = on_release, .statfs = on_statfs,
};

int main(int count, char **words) {
    if (count != 3) return fputs("Usage: mac_disk STORAGE MOUNT_POINT\n", stderr), 2;
    struct rlimit descriptors; /* Each node holds one. */
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    umask(0);
    root.fd = open(words[1], O_PATH);
    if (root.fd < 0) return perror(words[1]), 1;
    sprintf(root.path, "/proc/self/fd/%d", root.fd);
    struct fuse_args options = FUSE_ARGS_INIT(1, words);
    struct fuse_session *session = fuse_session_new(&options, &operations, sizeof operations, NULL);
    if (!session || fuse_session_mount(session, words[2])) return 1;
    fuse_daemonize(0); /* The command returns once the disk is mounted. This goes on until it is unmounted. */
    return fuse_session_loop(session) != 0;
}
