/*
 * Loads the target's modules: those that a job names, and those that the kernel asks for. For the
 * second, the agent is also /sbin/modprobe, which passes each request on to init and its store.
 */
#include <endian.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent.h"

static const struct sockaddr_un meeting = { AF_UNIX, "/sbin/modprobe.socket" };
/* The images stay in the job, of which the guest touches only what it loads. */
static struct bytes aliases, store;
static int listener;

/*
 * The size of a module without its signature, if the kernel takes it so. Checking signatures would be
 * most of the work of a block that loads modules. Those that a boot loads are checked.
 */
static size_t unsigned_size(struct bytes image)
{
	static const char marker[] = "~Module signature appended~\n";
	struct __attribute__((packed)) {
		char algorithms[8];
		uint32_t size;
		char marker[sizeof(marker) - 1];
	} trailer;
	char enforced[8];

	if (image.size < sizeof(trailer))
		return image.size;
	memcpy(&trailer, image.data + image.size - sizeof(trailer), sizeof(trailer));

	size_t signature = sizeof(trailer) + be32toh(trailer.size);

	if (memcmp(trailer.marker, marker, sizeof(trailer.marker)) || signature >= image.size ||
	    read_text("/sys/module/module/parameters/sig_enforce", enforced, sizeof(enforced)) < 1 || *enforced != 'N')
		return image.size;
	return image.size - signature;
}

/* One that another thread is still starting has registered nothing. init_module() waits for that one. */
static bool is_live(const char *name)
{
	char path[128], state[16];

	snprintf(path, sizeof(path), "/sys/module/%s/initstate", name);
	return read_text(path, state, sizeof(state)) > 0 && !strcmp(state, "live\n");
}

/* The host decides whether a module of the target's that does not load matters. */
static int load(const struct op *op)
{
	struct bytes image = op_bytes(op, "image"), name = op_bytes(op, "name");

	if (is_live(name.data))
		return 0;
	if (channel_has_job()) /* which a kernel in lockdown, that wants signatures too, never gets */
		image.size = unsigned_size(image);
	if (!syscall(SYS_init_module, image.data, image.size, op_text(op, "options")) || errno == EEXIST)
		return 0;
	if (*op_text(op, "needs")) /* a scenario asked for it */
		fail(op, "init_module");
	record(RECORD_MODULE, errno, NULL, 0, name.data, name.size);
	return -1;
}

void module_load(const struct op *op)
{
	load(op);
}

/* Each line of `aliases` is a pattern, then the offsets in the store of the modules to load for it, in order. */
static bool provide(const char *request)
{
	bool provided = false;

	for (const char *pattern = aliases.data; pattern < aliases.data + aliases.size;) {
		const char *offsets = pattern + strlen(pattern) + 1;
		size_t offset;
		int used, failed = -1;

		if ((*pattern == *request || strchr("*?[", *pattern)) && !fnmatch(pattern, request, 0)) {
			for (const char *at = offsets; sscanf(at, "%zu%n", &offset, &used) == 1; at += used) {
				struct op module;

				job_next(&(struct bytes){ store.data + offset, store.size - offset }, &module);
				failed = load(&module);
			}
		}
		provided |= !failed;
		pattern = offsets + strlen(offsets) + 1;
	}
	return provided;
}

/*
 * On a real machine udev has loaded the ciphers that suit the CPU, and newer kernels never ask for them.
 * Here they wait for the first request for a cipher or for a user of one, as most scenarios need none.
 * The user counts since a kernel with a slow cipher built in asks for no other.
 */
static void provide_for_the_cpu(const char *request)
{
	static const char *const prefixes[] = { "crypto_", "tcp_ulp_tls", "xfrm_type_", "rtnl_link_macsec" };
	static atomic_flag begun = ATOMIC_FLAG_INIT;
	static char modalias[4096];
	bool wanted = false;

	for (size_t i = 0; i < COUNT(prefixes); i++)
		wanted |= !strncmp(request, prefixes[i], strlen(prefixes[i]));
	if (wanted && !atomic_flag_test_and_set(&begun) &&
	    read_text("/sys/devices/system/cpu/modalias", modalias, sizeof(modalias)) > 0)
		provide(modalias);
}

static void *answer(void *argument)
{
	int fd = (intptr_t)argument;
	char request[128] = "", plain[sizeof(request)];
	ssize_t size = read(fd, request, sizeof(request) - 1);

	for (size_t i = 0; i < sizeof(request); i++)
		plain[i] = request[i] == '-' ? '_' : request[i];
	provide_for_the_cpu(plain);
	if (size > 0 && provide(plain))
		send(fd, "", 1, 0);
	else if (size > 0)
		record(RECORD_UNPROVIDED, 0, NULL, 0, request, size);
	close(fd);
	return NULL;
}

/* A thread for each request, since a module may ask for another as it starts. */
static void *answer_all(void *unused)
{
	for (;;)
		trial_thread(NULL, answer, (void *)MUST(NULL, accept4, listener, NULL, NULL, SOCK_CLOEXEC));
	return unused;
}

void module_offer(const struct op *op)
{
	aliases = op_bytes(op, "aliases");
	store = op_bytes(op, "store");
	mkdir("/sbin", 0755);
	MUST(op, symlink, "/init", "/sbin/modprobe");
	listener = MUST(op, socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	MUST(op, bind, listener, (const void *)&meeting, sizeof(meeting));
	MUST(op, listen, listener, 64);
	trial_thread(op, answer_all, NULL);
}

/* The whole of modprobe. Returns its exit status. */
int module_request(const char *name)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	if (connect(fd, (const void *)&meeting, sizeof(meeting)) || write(fd, name, strlen(name)) < 0)
		return 1;
	return read(fd, &(char){ 0 }, 1) != 1;
}
