// Package fakeslack is the part of Slack that notifications use: a workspace with one
// app. It is written from Slack's documentation and not with our client's library,
// and refuses what Slack is documented to refuse.
package fakeslack

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// The app's credentials, and its workspace.
const (
	BotToken      = "xoxb-not-a-real-token"
	SigningSecret = "not-a-real-signing-secret"
	Team          = "T0000000001"
)

// The workspace's channels. The app has been invited to Channel, and not to ClosedChannel.
const (
	Channel       = "#approvals"
	ChannelID     = "C0000000001"
	ClosedChannel = "#board"
)

// User is a member of a workspace.
type User struct {
	Email string
	// Team is empty for the app's own workspace.
	Team        string
	Unconfirmed bool
}

// Server is a running fake.
type Server struct {
	// URL is the base of its API.
	URL string
	// Posted, Updated and Ephemeral get each message that the methods for those accept.
	Posted, Updated, Ephemeral chan Message

	t        testing.TB
	mu       sync.Mutex
	users    map[string]User
	messages map[string]bool
	// limits holds the Retry-After of each method's next call, and blocked when that passes.
	limits  map[string]int
	blocked map[string]time.Time
}

// New starts a fake that ends with the test.
func New(t testing.TB) *Server {
	s := &Server{
		Posted: make(chan Message, 1000), Updated: make(chan Message, 1000), Ephemeral: make(chan Message, 1000),
		t: t, users: map[string]User{}, messages: map[string]bool{}, limits: map[string]int{}, blocked: map[string]time.Time{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/{method}", s.serve)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.URL = server.URL + "/api"
	return s
}

// AddUser returns the new user's ID.
func (s *Server) AddUser(u User) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := fmt.Sprintf("U%010d", len(s.users)+1)
	s.users[id] = u
	return id
}

// Limit answers a method's next call with 429. A call before those seconds have passed fails the test.
func (s *Server) Limit(method string, seconds int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limits[method] = seconds
}

type object = map[string]any

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	method := r.PathValue("method")
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	if time.Now().Before(s.blocked[method]) {
		s.t.Errorf("%s was called before its Retry-After had passed", method)
	}
	answer, refusal := object{}, "ratelimited"
	if seconds := s.limits[method]; seconds > 0 {
		s.limits[method], s.blocked[method] = 0, time.Now().Add(time.Duration(seconds)*time.Second)
		w.Header().Set("Retry-After", fmt.Sprint(seconds))
		w.WriteHeader(http.StatusTooManyRequests)
	} else {
		answer, refusal = s.call(method, r)
	}
	if refusal != "" {
		answer = object{"error": refusal}
	}
	answer["ok"] = refusal == ""
	_ = json.NewEncoder(w).Encode(answer) // Fails only if the client has gone.
}

func (s *Server) call(method string, r *http.Request) (answer object, refusal string) {
	switch token := r.PostFormValue("token") + strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); token {
	case "":
		return nil, "not_authed"
	case BotToken:
	default:
		return nil, "invalid_auth"
	}
	switch method {
	case "auth.test":
		return object{"team_id": Team, "user_id": "U0000000000", "bot_id": "B0000000001"}, ""
	case "users.info":
		return s.userInfo(r.PostFormValue("user"))
	case "chat.postMessage", "chat.update", "chat.postEphemeral":
		return s.chat(method, r)
	}
	return nil, "unknown_method"
}

func (s *Server) userInfo(id string) (object, string) {
	u, ok := s.users[id]
	if !ok {
		return nil, "user_not_found"
	}
	if u.Team == "" {
		u.Team = Team
	}
	return object{"user": object{"id": id, "team_id": u.Team, "is_email_confirmed": !u.Unconfirmed, "profile": object{"email": u.Email}}}, ""
}

func (s *Server) chat(method string, r *http.Request) (object, string) {
	switch channel := r.PostFormValue("channel"); {
	case channel == ClosedChannel:
		return nil, "not_in_channel"
	case channel != ChannelID && (channel != Channel || method == "chat.update"): // That method takes no name.
		return nil, "channel_not_found"
	}
	m, refusal := readMessage(r.PostForm)
	if refusal != "" {
		return nil, refusal
	}
	switch method {
	case "chat.postMessage":
		m.Timestamp = fmt.Sprintf("%d.%06d", time.Now().Unix(), len(s.messages))
		s.messages[m.Timestamp] = true
		s.Posted <- m
	case "chat.update":
		if !s.messages[m.Timestamp] {
			return nil, "message_not_found"
		}
		s.Updated <- m
	default:
		if _, ok := s.users[m.User]; !ok {
			return nil, "user_not_in_channel"
		}
		s.Ephemeral <- m
		return object{"message_ts": "1.000000"}, ""
	}
	return object{"channel": ChannelID, "ts": m.Timestamp}, ""
}
