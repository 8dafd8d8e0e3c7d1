CREATE TABLE log (
    seq           INTEGER PRIMARY KEY,  -- the order in which the loop did things
    time_s        REAL NOT NULL,        -- UTC seconds since 1970
    kind          TEXT NOT NULL,
    shot_id       INTEGER,
    facility_shot TEXT,
    report_id     TEXT,
    body          TEXT NOT NULL         -- JSON
);
CREATE INDEX log_by_kind ON log (kind, shot_id);
CREATE INDEX log_by_facility_shot ON log (facility_shot) WHERE facility_shot IS NOT NULL;
CREATE INDEX log_by_report ON log (report_id) WHERE report_id IS NOT NULL;

-- Spectra, energy axes and plan recipes, to which bodies refer by id.
CREATE TABLE blobs (id INTEGER PRIMARY KEY, data BLOB NOT NULL);

-- One row, rewritten with every commit, so that a status never scans the log.
CREATE TABLE summary (id INTEGER PRIMARY KEY CHECK (id = 1), body TEXT NOT NULL);

CREATE VIEW latest_results AS
SELECT * FROM log WHERE seq IN (SELECT max(seq) FROM log WHERE kind = 'result' GROUP BY shot_id);

CREATE VIEW rejections AS
SELECT log.shot_id, log.time_s,
       json_extract(value, '$.setpoint') AS setpoint,
       json_extract(value, '$.spread') AS spread,
       json_extract(value, '$.threshold') AS threshold,
       json_extract(value, '$.blame') AS blame
FROM log, json_each(log.body, '$.rejections') WHERE log.kind = 'intent';
