# Rules for pgproxy. Name this file in the rules_file setting.
#
# For each of target, pool_mode and pool_size, the first rule that matches and
# sets it wins. Patterns are regular expressions that ignore case and must
# match the whole text.
rules:
  - name: job queue on the primary
    match:
      statement: '.*from +jobs.*'
    target: primary

  - name: reports on a standby
    match:
      application: [metabase, 'report-.*']
    target: standby

  - name: web application
    match:
      database: shop
      user: web
    pool_mode: transaction
    pool_size: 40
