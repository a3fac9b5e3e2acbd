/* Shrinks the kernel's slab caches. Until then, slabinfo counts all that a CPU keeps at hand as in use. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

#define MOST_CACHES 2048
#define SLABINFO_LINE 128
#define FIRST_CACHE_FD (256 + MOST_NODES) /* above those with fixed numbers: see node.c */

/* Finding a cache's file again, once the dentries are dropped, would cost far more than shrinking it. */
static int shrink_file(DIR *caches, const struct dirent *cache)
{
	static struct {
		ino_t folder;
		int fd;
	} opened[MOST_CACHES];
	static size_t count, last;
	char path[512];

	for (size_t tries = 0; tries < count; tries++) /* they come in the same order each time */
		if (opened[last = (last + 1) % count].folder == cache->d_ino)
			return opened[last].fd;
	snprintf(path, sizeof(path), "%s/shrink", cache->d_name);

	int fd = count < MOST_CACHES ? openat(dirfd(caches), path, O_WRONLY) : -1;

	if (fd < 0)
		return -1;
	opened[last = count++].folder = cache->d_ino;
	opened[last].fd = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_CACHE_FD);
	close(fd);
	return opened[last].fd;
}

/*
 * It then reads the file "counts", if any. Nothing may be opened, mapped or freed in between: a cache that is
 * used again counts in whole slabs, of up to hundreds of objects.
 */
void slabs_shrink(const struct op *op)
{
	static char text[MOST_CACHES * SLABINFO_LINE];
	const char *path = op_text(op, "counts");
	int counts = open(path, O_RDONLY);
	DIR *caches = opendir("/sys/kernel/slab");

	for (struct dirent *cache; caches && (cache = readdir(caches));)
		if (cache->d_type == DT_DIR && *cache->d_name != '.') /* aliases are links */
			pwrite(shrink_file(caches, cache), "1", 1, 0);
	if (counts >= 0) {
		ssize_t size = MUST(op, read_open_text, counts, text, sizeof(text));

		if (size == sizeof(text) - 1) { /* kmalloc's caches come last: their leaks would pass unseen */
			errno = EFBIG;
			fail(op, "read");
		}
		record(RECORD_FILE, ROOT_NODE, path, strlen(path) + 1, text, size);
		close(counts);
	}
	if (caches)
		MUST(op, closedir, caches);
}
