package e2e

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// largeBody is just past the 16 MiB that a recorded response may have.
const largeBody = 17 << 20

// outsideService is what the programs in testdata/clients call. The first part
// of a path says how it behaves, and a label keeps each case's requests apart.
type outsideService struct {
	URL    string
	routes http.ServeMux

	mu      sync.Mutex
	counts  map[string]int
	signals map[string]chan struct{}
	objects map[string][]byte
}

func newOutsideService(t *testing.T) *outsideService {
	s := &outsideService{counts: map[string]int{}, signals: map[string]chan struct{}{}, objects: map[string][]byte{}}
	for pattern, handler := range map[string]http.HandlerFunc{
		"/echo/{label}":                echoRequest,
		"/status/{code}/{label}/":      answerWithStatus,
		"/status/{code}/{label}":       answerWithStatus,
		"/redirect/{code}/{label}":     redirectToEcho,
		"/gzip/{label}":                answerCompressed,
		"/drip/{label}":                dripLetters,
		"/trailers/{label}":            echoTagsInTrailer,
		"/form/{label}":                echoForm,
		"/reset/{label}":               hangUp,
		"/truncated/{label}":           breakOffBody,
		"/large/{label}":               func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, largeBody)) },
		"/held/{label}/":               s.hold,
		"/held/{label}":                s.hold,
		"/arrived/{label}":             func(_ http.ResponseWriter, r *http.Request) { s.await(r, "arrived") },
		"/release/{label}":             func(_ http.ResponseWriter, r *http.Request) { s.raise(r, "release") },
		"/stream/{label}":              s.streamInTwo("text/plain", "first", "second"),
		"/openai/{label}/":             s.streamInTwo("text/event-stream", chatChunk("first"), chatChunk("second")+"data: [DONE]\n\n"),
		"/flaky/":                      s.failOnce,
		"PUT /s3/files/{key}":          s.putObject,
		"GET /s3/files/{key}":          s.getObject,
		"POST /dynamo/":                echoTarget,
		"POST /repos/acme/site/issues": createIssue,
		"GET /repos/acme/site/issues":  listIssues,
	} {
		s.routes.Handle(pattern, handler)
	}
	server := httptest.NewServer(s)
	t.Cleanup(func() {
		server.CloseClientConnections() // Or Close would wait for what is held.
		server.Close()
	})
	s.URL = server.URL
	return s
}

func requestName(r *http.Request) string {
	return strings.TrimSpace(r.Method + " " + r.RequestURI + " " + r.Header.Get("X-Amz-Target"))
}

func (s *outsideService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.counts[requestName(r)]++
	s.mu.Unlock()
	s.routes.ServeHTTP(w, r)
}

// seen counts the requests so far, by names such as "POST /echo/a".
func (s *outsideService) seen() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.counts)
}

func (s *outsideService) signal(r *http.Request, event string) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := event + " " + r.PathValue("label")
	if s.signals[name] == nil {
		s.signals[name] = make(chan struct{}, 100)
	}
	return s.signals[name]
}

func (s *outsideService) raise(r *http.Request, event string) { s.signal(r, event) <- struct{}{} }

func (s *outsideService) await(r *http.Request, event string) {
	_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice a client that leaves.
	select {
	case <-s.signal(r, event):
	case <-r.Context().Done():
	}
}

func (s *outsideService) hold(_ http.ResponseWriter, r *http.Request) {
	s.raise(r, "arrived")
	s.await(r, "release")
}

func (s *outsideService) streamInTwo(contentType, first, second string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", contentType)
		fmt.Fprint(w, first)
		w.(http.Flusher).Flush()
		s.await(r, "release")
		fmt.Fprint(w, second)
	}
}

func chatChunk(text string) string {
	return fmt.Sprintf(`data: {"choices": [{"index": 0, "delta": {"content": %q}}]}`+"\n\n", text)
}

// failOnce answers 500, and the next time as the rest of the path says.
func (s *outsideService) failOnce(w http.ResponseWriter, r *http.Request) {
	if s.seen()[requestName(r)] == 1 {
		w.Header().Set("Retry-After-Ms", "10")
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	http.StripPrefix("/flaky", &s.routes).ServeHTTP(w, r)
}

func (s *outsideService) putObject(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[r.PathValue("key")] = body
	w.Header().Set("ETag", fmt.Sprint("size-", len(body)))
}

func (s *outsideService) getObject(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	body, ok := s.objects[r.PathValue("key")]
	s.mu.Unlock()
	if !ok {
		w.WriteHeader(http.StatusNotFound)
		body = []byte("<Error><Code>NoSuchKey</Code></Error>")
	}
	_, _ = w.Write(body)
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s(%s)", r.Method, body)
}

func answerWithStatus(w http.ResponseWriter, r *http.Request) {
	code, _ := strconv.Atoi(r.PathValue("code"))
	w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
	w.WriteHeader(code)
}

func redirectToEcho(w http.ResponseWriter, r *http.Request) {
	code, _ := strconv.Atoi(r.PathValue("code"))
	http.Redirect(w, r, "/echo/"+r.PathValue("label"), code)
}

func answerCompressed(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Encoding", "gzip")
	compressed := gzip.NewWriter(w)
	defer compressed.Close()
	fmt.Fprint(compressed, "unpacked")
}

const letters = "abcdefghijklmnopqrstuvwxyz"

// dripLetters paces its chunks so that they fall among the answers to a client's other requests.
func dripLetters(w http.ResponseWriter, _ *http.Request) {
	for _, letter := range letters {
		fmt.Fprintf(w, "%c", letter)
		w.(http.Flusher).Flush()
		time.Sleep(4 * time.Millisecond)
	}
}

func echoTagsInTrailer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", "X-Tags")
	fmt.Fprint(w, "body")
	w.Header().Set("X-Tags", strings.Join(r.Header.Values("X-Tag"), ","))
}

func echoForm(w http.ResponseWriter, r *http.Request) {
	form, err := r.MultipartReader()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
		value, _ := io.ReadAll(part)
		fmt.Fprintf(w, "%s=%s;", part.FormName(), value)
	}
}

func hangUp(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // Unread data would make it a reset at some times, and not at others.
	panic(http.ErrAbortHandler)
}

func breakOffBody(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, "the beginning")
	w.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

// echoTarget answers as DynamoDB does about a table, with the operation for the table's ID.
func echoTarget(w http.ResponseWriter, r *http.Request) {
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	fmt.Fprintf(w, `{"Table": {"TableId": %q}, "TableDescription": {"TableId": %[1]q}}`, operation)
}

func createIssue(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(body)
}

func listIssues(w http.ResponseWriter, r *http.Request) {
	title := "last page"
	if !r.URL.Query().Has("page") {
		title = "first page"
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?page=2>; rel="next"`, r.Host, r.URL.Path))
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode([]map[string]string{{"title": title}})
}
