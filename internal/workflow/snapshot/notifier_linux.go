package snapshot

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"
)

// A file that was written through memory shows when it is closed, if not before.
const watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
	unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_EXCL_UNLINK

// notifier is an inotify instance. Nothing reads it in the background: the
// kernel queues a report before the call that caused it returns, so one that is
// drained has told of every change so far.
type notifier struct {
	fd int
	// dirs holds each watch's path, as of when its directory was last listed. A
	// directory that moves is listed again under its new name.
	dirs   map[int32]string
	buffer []byte
}

// newNotifier returns nil if the user has no instance left.
func newNotifier() *notifier {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &notifier{fd: fd, dirs: map[int32]string{}, buffer: make([]byte, 16<<10)}
}

// watch adds an open directory, and reports whether it could.
func (n *notifier) watch(dir int, path string) bool {
	// By its descriptor, as a program could put a link in the way of its path.
	watch, err := unix.InotifyAddWatch(n.fd, "/proc/self/fd/"+strconv.Itoa(dir), watchedEvents)
	if err == nil {
		n.dirs[int32(watch)] = path
	}
	return err == nil
}

// drain passes on the queued reports, and says whether they are all that there were.
func (n *notifier) drain(report func(path string, newDirectory, written bool)) (complete bool) {
	// A program could make reports as fast as they are read.
	const maxReads = 1000
	complete = true
	for range maxReads {
		size, err := unix.Read(n.fd, n.buffer)
		if err != nil {
			return complete && err == unix.EAGAIN
		}
		for events := n.buffer[:size]; len(events) > 0; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
			events = events[end:]
			switch dir, known := n.dirs[watch]; {
			case mask&unix.IN_Q_OVERFLOW != 0:
				complete = false
			case mask&unix.IN_IGNORED != 0:
				delete(n.dirs, watch)
			case known && len(name) > 0:
				arrived := mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0
				report(join(dir, string(name)), arrived && mask&unix.IN_ISDIR != 0, arrived || mask&unix.IN_MODIFY != 0)
			}
		}
	}
	return false
}

// close does not wait, since the kernel takes milliseconds to let go of watches.
func (n *notifier) close() { go unix.Close(n.fd) } //nolint:errcheck // Nothing was written.
