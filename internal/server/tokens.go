package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/store"
)

// NewSecret returns a token's text. Its prefix lets a scanner for leaked secrets know it.
func NewSecret() string { return "motley_" + rand.Text() }

func (s *Server) createToken(ctx context.Context, in *struct{ Body api.Grant }) (api.Token, error) {
	token := store.Token{User: in.Body.User, Admin: in.Body.Role == "admin", ReadOnly: in.Body.Role == "viewer", Created: s.now()}
	made := api.Token{Grant: in.Body, Created: timeOf(token.Created), Secret: NewSecret()}
	s.audit(ctx, "create token", "user", in.Body.User, "role", in.Body.Role)
	return made, s.store.AddToken(made.Secret, token)
}

func (s *Server) listTokens(context.Context, *nothing) (api.Tokens, error) {
	stored, err := s.store.Tokens()
	list := api.Tokens{Tokens: []api.Token{}}
	for _, t := range stored {
		role := "user"
		if t.Admin {
			role = "admin"
		} else if t.ReadOnly {
			role = "viewer"
		}
		list.Tokens = append(list.Tokens, api.Token{Grant: api.Grant{User: t.User, Role: role}, Created: timeOf(t.Created)})
	}
	return list, err
}

func (s *Server) revoke(ctx context.Context, in *struct {
	User string `path:"user"`
}) (api.Tokens, error) {
	s.audit(ctx, "revoke tokens", "user", in.User)
	s.mutex.Lock()
	maps.DeleteFunc(s.signIns, func(_ string, t store.Token) bool { return t.User == in.User })
	s.mutex.Unlock()
	if found, err := s.store.Revoke(in.User); err != nil {
		return api.Tokens{}, err
	} else if !found {
		return api.Tokens{}, huma.Error404NotFound("the user " + input.Quote(in.User) + " has no token; see motley token list")
	}
	return s.listTokens(ctx, nil)
}

func (s *Server) audit(ctx context.Context, what string, about ...any) {
	s.Log.Info("request to "+what, append(about, "by", callerOf(ctx).User)...)
}

// A link is good for a few minutes, and the cookie that it sets for a week.
const linkLife, cookieLife = 300, 7 * 86400

func (s *Server) createSignIn(ctx context.Context, _ *nothing) (api.SignIn, error) {
	const maxOpen = 1000
	token := callerOf(ctx).Token
	now := s.now()
	code := rand.Text()
	if token.Expires != 0 {
		return api.SignIn{}, huma.Error403Forbidden("a signed-in browser cannot sign in another; run motley dashboard")
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	maps.DeleteFunc(s.signIns, func(_ string, t store.Token) bool { return t.Expires < now })
	if len(s.signIns) >= maxOpen {
		return api.SignIn{}, huma.Error429TooManyRequests("too many links are waiting to be opened; try again in five minutes")
	}
	token.Expires = now + linkLife
	s.signIns[code] = token
	return api.SignIn{Path: signInPath + "?code=" + code, Expires: timeOf(token.Expires)}, nil
}

// signIn lets a browser look but not change, since a cookie also goes to other ports of the same host.
func (s *Server) signIn(w http.ResponseWriter, r *http.Request) {
	code := r.URL.Query().Get("code")
	secret := NewSecret()
	now := s.now()
	s.mutex.Lock()
	token := s.signIns[code]
	delete(s.signIns, code)
	s.mutex.Unlock()
	if token.Expires < now {
		refuse(w, r, http.StatusUnauthorized, "This link has been used or has expired. Run motley dashboard for a new one.")
		return
	}
	token.ReadOnly = true
	token.Created, token.Expires = now, now+cookieLife
	if err := s.store.AddToken(secret, token); err != nil {
		refuse(w, r, http.StatusInsufficientStorage, err.Error())
		return
	}
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName(), Value: secret, Path: "/", MaxAge: cookieLife, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	})
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// cookieName differs between servers, which may share a host.
func (s *Server) cookieName() string { return fmt.Sprintf("motley-%x", s.sign("cookie")[:4]) }
