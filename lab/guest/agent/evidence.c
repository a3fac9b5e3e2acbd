/* What the kernel says about itself: sockets, qdiscs, and files under /proc. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent.h"

#define CONNECTED_STATES (~(1u << TCP_LISTEN | 1u << TCP_TIME_WAIT | 1u << TCP_SYN_RECV | 1u << TCP_CLOSE))
#define DETAILS (1 << (INET_DIAG_INFO - 1) | 1 << (INET_DIAG_CONG - 1) | 1 << (INET_DIAG_SKMEMINFO - 1))
#define LISTENER_WAIT (5 * SECOND)
#define MOST_REMEMBERED 64
#define SHORT_SYSCTL 255

/* The older request, unlike SOCK_DIAG_BY_FAMILY, covers IPv4 and IPv6 in one walk of the hash table. */
struct socket_query {
	struct nlmsghdr header;
	struct inet_diag_req body;
};

static int diag_sockets[MOST_NODES], highest_node, highest_fd;
/* A node with other people's programs, whose sockets only a walk of the kernel's hash table finds. */
static struct walk {
	int snmp, count;
	long long opened;
	struct inet_diag_msg found[MOST_REMEMBERED];
} *walks[MOST_NODES];
static uint16_t node_of_fd[MOST_FILES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(struct nlmsghdr) char buffer[1 << 16];

/* Records the replies to a request, or with type 0 only counts them. Returns -1 if it was refused. */
static int ask(int fd, const struct nlmsghdr *request, enum record_type type, int node)
{
	int count = 0;
	bool more = true;

	pthread_mutex_lock(&lock);
	MUST(NULL, send, fd, request, request->nlmsg_len, 0);
	while (more) {
		size_t size = MUST(NULL, recv, fd, buffer, sizeof(buffer), 0), at = 0;

		more = request->nlmsg_flags & NLM_F_DUMP;
		while (at < size) {
			const struct nlmsghdr *reply = (void *)(buffer + at);

			if (reply->nlmsg_type == NLMSG_DONE || reply->nlmsg_type == NLMSG_ERROR) {
				errno = -*(const int *)NLMSG_DATA(reply);
				count = errno ? -1 : count;
				more = false;
				break;
			}
			if (type == RECORD_QDISCS) {
				struct tcmsg *qdisc = NLMSG_DATA(reply);

				qdisc->tcm_ifindex = device_planned(node, qdisc->tcm_ifindex);
			}
			if (type == RECORD_SOCKETS && request->nlmsg_flags & NLM_F_DUMP && count < MOST_REMEMBERED)
				memcpy(&walks[node]->found[count], NLMSG_DATA(reply), sizeof(struct inet_diag_msg));
			at += NLMSG_ALIGN(reply->nlmsg_len);
			count++;
		}
		if (at && type)
			record(type, node, NULL, 0, buffer, at);
	}
	pthread_mutex_unlock(&lock);
	return count;
}

static struct socket_query socket_query(int flags, uint32_t states)
{
	return (struct socket_query){
		{ sizeof(struct socket_query), TCPDIAG_GETSOCK, NLM_F_REQUEST | flags, 0, 0 },
		{ .idiag_family = AF_INET, .idiag_ext = DETAILS, .idiag_states = states },
	};
}

void evidence_watch(const struct op *op)
{
	struct socket_query query = socket_query(NLM_F_DUMP, 1 << TCP_LISTEN);
	int64_t node = op_number(op, "node");

	errno = ERANGE;
	if (node < 0 || node >= MOST_NODES)
		fail(op, "watch");
	diag_sockets[node] = node_socket(op, node, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
	if (op_number(op, "walk")) {
		walks[node] = allocate(op, sizeof(*walks[node]));
		walks[node]->snmp = MUST(op, open, "/proc/thread-self/net/snmp", O_RDONLY | O_CLOEXEC);
	}
	highest_node = node > highest_node ? node : highest_node;
	/* Without this a kernel that cannot list sockets would look like one with nothing wrong. */
	if (op_number(op, "prove") && ask(diag_sockets[node], &query.header, 0, node) < 0) {
		errno = EOPNOTSUPP;
		fail(op, "sock_diag");
	}
}

static void copy_endpoint(const struct sockaddr_in6 *address, __be16 *port, __be32 *ip)
{
	*port = address->sin6_port;
	if (address->sin6_family == AF_INET6)
		memcpy(ip, &address->sin6_addr, sizeof(address->sin6_addr));
	else
		memcpy(ip, &((const struct sockaddr_in *)address)->sin_addr, sizeof(struct in_addr));
}

static void sample_socket(int64_t node, int fd)
{
	struct socket_query query = socket_query(0, CONNECTED_STATES);
	struct inet_diag_sockid *id = &query.body.id;
	struct sockaddr_in6 local, remote;

	if (getsockname(fd, (void *)&local, &(socklen_t){ sizeof(local) }) ||
	    getpeername(fd, (void *)&remote, &(socklen_t){ sizeof(remote) }))
		return;
	query.body.idiag_family = local.sin6_family;
	copy_endpoint(&local, &id->idiag_sport, id->idiag_src);
	copy_endpoint(&remote, &id->idiag_dport, id->idiag_dst);
	id->idiag_cookie[0] = id->idiag_cookie[1] = INET_DIAG_NOCOOKIE;
	ask(diag_sockets[node], &query.header, RECORD_SOCKETS, node);
}

/* Tcp's ActiveOpens and PassiveOpens together, or -1. */
static long long connections_opened(int snmp)
{
	char text[4096];
	ssize_t size = pread(snmp, text, sizeof(text) - 1, 0);
	long long active, passive;

	text[size > 0 ? size : 0] = '\0';

	const char *names = strstr(text, "\nTcp:"), *values = names ? strstr(names + 1, "\nTcp:") : NULL;

	return values && sscanf(values, " Tcp: %*d %*d %*d %*d %lld %lld", &active, &passive) == 2 ? active + passive : -1;
}

/* Walking the socket table takes over 1 ms of the guest's CPU, so it is redone only after a new connection. */
static void sample_node(int node)
{
	struct walk *walk = walks[node];
	long long opened = connections_opened(walk->snmp);
	bool stale = opened < 0 || opened != walk->opened || walk->count > MOST_REMEMBERED;
	struct socket_query query = socket_query(stale ? NLM_F_DUMP : 0, CONNECTED_STATES);

	walk->opened = opened;
	if (stale)
		walk->count = ask(diag_sockets[node], &query.header, RECORD_SOCKETS, node);
	for (int i = 0; !stale && i < walk->count; i++) {
		query.body.idiag_family = walk->found[i].idiag_family;
		query.body.id = walk->found[i].id;
		ask(diag_sockets[node], &query.header, RECORD_SOCKETS, node);
	}
}

void evidence_sample_sockets(void)
{
	for (int node = 0; node <= highest_node; node++)
		if (walks[node])
			sample_node(node);
	for (int fd = 0; fd <= highest_fd; fd++)
		if (node_of_fd[fd] && !walks[node_of_fd[fd]])
			sample_socket(node_of_fd[fd], fd);
}

void evidence_track(int64_t node, int fd)
{
	pthread_mutex_lock(&lock);
	node_of_fd[fd] = node;
	highest_fd = fd > highest_fd ? fd : highest_fd;
	pthread_mutex_unlock(&lock);
}

/* Samples a socket just before it closes, so that even the shortest flow leaves its final state. */
void evidence_release(int64_t node, int fd)
{
	node_of_fd[fd] = 0;
	sample_socket(node, fd);
}

/* A service that never listens is left to show as such: its clients fail, and its output is kept. */
void evidence_await_listener(const struct op *op)
{
	struct socket_query query = socket_query(NLM_F_DUMP, 1 << TCP_LISTEN);
	int64_t node = op_number(op, "node"), limit = now() + LISTENER_WAIT;

	query.body.id.idiag_sport = htons(op_number(op, "port"));
	for (int64_t rest = MILLISECOND; ask(diag_sockets[node], &query.header, 0, node) <= 0 && now() < limit;
	     rest += rest / 4)
		sleep_for(rest);
}

void evidence_qdiscs(const struct op *op)
{
	struct {
		struct nlmsghdr header;
		struct tcmsg body;
	} query = { { sizeof(query), RTM_GETQDISC, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 }, { 0 } };
	int64_t node = op_number(op, "node");
	int fd = node_socket(op, node, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	ask(fd, &query.header, RECORD_QDISCS, node);
	close(fd);
}

/* Returns the length, or -1, and leaves the text NUL-terminated. */
ssize_t read_open_text(int fd, char *text, size_t capacity)
{
	ssize_t size = 0, got;

	while ((got = read(fd, text + size, capacity - 1 - size)) > 0)
		size += got;
	text[size] = '\0';
	return got < 0 ? -1 : size;
}

ssize_t read_text(const char *path, char *text, size_t capacity)
{
	int fd = open(path, O_RDONLY);
	ssize_t size = -1;

	/* For each read of a sysctl the kernel clears a buffer of the size asked for. One read gives it all. */
	if (capacity > SHORT_SYSCTL && !strncmp(path, "/proc/sys/", strlen("/proc/sys/")))
		size = pread(fd, text, SHORT_SYSCTL, 0);
	if (size >= 0 && size < SHORT_SYSCTL / 2)
		text[size] = '\0';
	else
		size = read_open_text(fd, text, capacity);
	close(fd);
	return size;
}

/* A file of any length, in pieces. */
void evidence_long_file(const struct op *op)
{
	static char text[1 << 16];
	int fd = open(op_text(op, "path"), O_RDONLY);

	for (ssize_t size; (size = read(fd, text, sizeof(text))) > 0; channel_heartbeat())
		record(RECORD_OUTPUT, 0, NULL, 0, text, size);
	close(fd);
}

void evidence_files(const struct op *op)
{
	static char text[1 << 16];
	struct bytes patterns = op_bytes(op, "paths");
	int64_t node = op_number(op, "node");
	glob_t matches;

	if (hosted && !node_is_within_reach(node))
		return;
	node_enter(op, node);
	for (const char *at = patterns.data; at < patterns.data + patterns.size; at += strlen(at) + 1) {
		if (glob(at, 0, NULL, &matches))
			continue;
		for (char **path = matches.gl_pathv; *path; path++) {
			ssize_t size = read_text(*path, text, sizeof(text));

			if (size >= 0)
				record(RECORD_FILE, node, *path, strlen(*path) + 1, text, size);
		}
		globfree(&matches);
	}
}
