# An app: a web process, a worker and a nightly job of one build, which are released and rolled back as one.
# On the local stack: towline deploy -f examples/library.yaml, then open library.test.
tenant: {id: town}

apps:
  - id: library
    env:                          # for every member
      - {name: CATALOGUE_URL, value: "http://${CATALOGUE_HOST}:${CATALOGUE_PORT}"}
      - {name: SESSION_KEY, value: example, secret: true}

x-member: &member
  app: library
  image: localhost/web:1
  depends_on: [catalogue]

services:
  # It is no member, so it comes up first, and never goes back with the app.
  - id: catalogue
    kind: stateful
    image: localhost/web:1
    ports: [{port: 8080, alias: CATALOGUE}]

  - <<: *member
    id: desk
    replicas: 2
    release_command: [sh, -c, 'wget -qO /dev/null "$CATALOGUE_URL" && echo the schema is up to date']
    ports: [{port: 8080, outer: true}]
    http_rules: [{domain: library.test}]

  - <<: *member
    id: shelver
    command: [sh, -c, 'trap exit TERM; while wget -qO /dev/null "$CATALOGUE_URL"; do sleep 60 & wait; done']

  - <<: *member
    id: reminders
    kind: job
    schedule: '0 6 * * *'
    command: [echo, no book is overdue]
