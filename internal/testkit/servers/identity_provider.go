package servers

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	vault "github.com/hashicorp/vault/api"
)

const (
	// IdentityPassword is every person's password at an IdentityProvider.
	IdentityPassword = "correct horse"
	identityPath     = "identity/oidc/provider/people"
)

// IdentityProvider is a Vault that serves as an OpenID Connect provider. Builds
// of Vault often lack its web pages, so a proxy in front of it has a login form
// that does as they do: it logs in, asks Vault for a code, and sends the browser
// back. Vault itself checks every request, and issues every code and token.
type IdentityProvider struct {
	*VaultServer
	Issuer string

	front    *httptest.Server
	accessor string
	// mu guards groups, which holds the IDs of each group's people.
	mu     sync.Mutex
	groups map[string]map[string]bool
}

// StartIdentityProvider starts a new provider in dir.
func StartIdentityProvider(dir string) (*IdentityProvider, error) {
	server, err := StartVault(dir)
	if err != nil {
		return nil, err
	}
	p := &IdentityProvider{VaultServer: server, groups: map[string]map[string]bool{}}
	target, _ := url.Parse(server.URL) // It is our own.
	mux := http.NewServeMux()
	mux.Handle("/v1/", httputil.NewSingleHostReverseProxy(target))
	mux.HandleFunc("/ui/vault/"+identityPath+"/authorize", p.loginPage)
	p.front = httptest.NewServer(mux)
	p.Issuer = p.front.URL + "/v1/" + identityPath
	if err := p.configure(); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// Kill ends the provider.
func (p *IdentityProvider) Kill() {
	p.front.Close()
	p.VaultServer.Kill()
}

func (p *IdentityProvider) configure() error {
	if err := p.Client.Sys().EnableAuthWithOptions("userpass", &vault.EnableAuthOptions{Type: "userpass"}); err != nil {
		return err
	}
	mounts, err := p.Client.Sys().ListAuth()
	if err != nil {
		return err
	}
	p.accessor = mounts["userpass/"].Accessor
	for scope, template := range map[string]string{
		"email":   `{"email": {{identity.entity.metadata.email}}, "email_verified": {{identity.entity.metadata.verified}}}`,
		"profile": `{"name": {{identity.entity.metadata.name}}}`,
		"groups":  `{"groups": {{identity.entity.groups.names}}}`,
	} {
		encoded := base64.StdEncoding.EncodeToString([]byte(template))
		if _, err := p.Client.Logical().Write("identity/oidc/scope/"+scope, map[string]any{"template": encoded}); err != nil {
			return err
		}
	}
	_, err = p.Client.Logical().Write(identityPath, map[string]any{
		"issuer": p.front.URL, "allowed_client_ids": "*", "scopes_supported": "email,profile,groups",
	})
	return err
}

// AddClient registers an application.
func (p *IdentityProvider) AddClient(name string, redirectURIs ...string) (id, secret string, err error) {
	path := "identity/oidc/client/" + name
	if _, err := p.Client.Logical().Write(path, map[string]any{"redirect_uris": redirectURIs, "assignments": "allow_all"}); err != nil {
		return "", "", err
	}
	client, err := p.Client.Logical().Read(path)
	if err != nil {
		return "", "", err
	}
	return client.Data["client_id"].(string), client.Data["client_secret"].(string), nil
}

// Account is a person at the provider.
type Account struct {
	// Username is in lower case.
	Username, Email, Name string
	Unverified            bool
	Groups                []string
}

// SetAccount adds an account, or changes the one with that username.
func (p *IdentityProvider) SetAccount(a Account) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	api, path := p.Client.Logical(), "identity/entity/name/"+a.Username
	metadata := map[string]string{"email": a.Email, "name": a.Name, "verified": fmt.Sprint(!a.Unverified)}
	created, err := api.Write(path, map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	entity, err := api.Read(path)
	if err != nil {
		return err
	}
	id := entity.Data["id"].(string)
	if created != nil {
		if _, err := api.Write("auth/userpass/users/"+a.Username, map[string]any{"password": IdentityPassword}); err != nil {
			return err
		}
		if _, err := api.Write("identity/entity-alias", map[string]any{"name": a.Username, "canonical_id": id, "mount_accessor": p.accessor}); err != nil {
			return err
		}
	}
	return p.setGroups(id, a.Groups)
}

func (p *IdentityProvider) setGroups(entity string, groups []string) error {
	changed := map[string]bool{}
	for name, members := range p.groups {
		if members[entity] {
			delete(members, entity)
			changed[name] = true
		}
	}
	for _, name := range groups {
		if p.groups[name] == nil {
			p.groups[name] = map[string]bool{}
		}
		p.groups[name][entity], changed[name] = true, true
	}
	for name := range changed {
		members := []string{}
		for id := range p.groups[name] {
			members = append(members, id)
		}
		if _, err := p.Client.Logical().Write("identity/group/name/"+name, map[string]any{"member_entity_ids": members}); err != nil {
			return err
		}
	}
	return nil
}

// Authorize logs a person in for the query of an authorization request, and
// returns the address to which their browser would be sent.
func (p *IdentityProvider) Authorize(request url.Values, username, password string) (*url.URL, error) {
	client, err := p.Client.Clone()
	if err != nil {
		return nil, err
	}
	login, err := client.Logical().Write("auth/userpass/login/"+url.PathEscape(username), map[string]any{"password": password})
	if err != nil {
		return nil, err
	}
	client.SetToken(login.Auth.ClientToken)
	resp, err := client.Logical().ReadRawWithData(identityPath+"/authorize", request)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer struct{ Code, State string }
	if err := resp.DecodeJSON(&answer); err != nil {
		return nil, err
	}
	return url.Parse(request.Get("redirect_uri") + "?" + url.Values{"code": {answer.Code}, "state": {answer.State}}.Encode())
}

const loginForm = `<!doctype html><title>Vault</title><link rel="icon" href="data:,">
<main><h1>Log in to Vault</h1><form method="post">
<label>Username <input name="username"></label> <label>Password <input name="password" type="password"></label>
<button>Log in</button></form></main>`

func (p *IdentityProvider) loginPage(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		fmt.Fprint(w, loginForm)
		return
	}
	back, err := p.Authorize(r.URL.Query(), strings.ToLower(r.PostFormValue("username")), r.PostFormValue("password"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	http.Redirect(w, r, back.String(), http.StatusSeeOther)
}
