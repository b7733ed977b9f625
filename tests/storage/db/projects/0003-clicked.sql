BEGIN TRANSACTION;
CREATE TABLE account (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	password_hash TEXT NOT NULL, 
	CONSTRAINT pk_account PRIMARY KEY (name)
);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE assignment (
	video_id INTEGER NOT NULL, 
	assignee TEXT, 
	status TEXT NOT NULL, 
	CONSTRAINT pk_assignment PRIMARY KEY (video_id), 
	CONSTRAINT fk_assignment_video_id FOREIGN KEY(video_id) REFERENCES video (id) ON DELETE CASCADE
);
CREATE TABLE category (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	CONSTRAINT pk_category PRIMARY KEY (id), 
	CONSTRAINT uq_category_name UNIQUE (name)
);
INSERT INTO "category" VALUES(1,'wheel');
INSERT INTO "category" VALUES(2,'dog');
INSERT INTO "category" VALUES(3,'lynx');
CREATE TABLE category_list (
	operation_id INTEGER NOT NULL, 
	locked BOOLEAN NOT NULL, 
	categories JSON NOT NULL, 
	CONSTRAINT pk_category_list PRIMARY KEY (operation_id), 
	CONSTRAINT fk_category_list_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
CREATE TABLE "change" (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER, 
	track_id INTEGER, 
	start INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	operation_id INTEGER, 
	CONSTRAINT fk_change_video_id FOREIGN KEY(video_id) REFERENCES video (id), 
	CONSTRAINT fk_change_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "change" VALUES(1,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(2,2,NULL,0,0,NULL);
INSERT INTO "change" VALUES(3,2,1,0,1,1);
INSERT INTO "change" VALUES(4,2,1,0,1,NULL);
INSERT INTO "change" VALUES(5,2,NULL,0,0,NULL);
INSERT INTO "change" VALUES(6,2,1,0,1,2);
INSERT INTO "change" VALUES(7,2,1,0,1,NULL);
INSERT INTO "change" VALUES(8,2,NULL,0,0,NULL);
INSERT INTO "change" VALUES(9,1,2,0,1,3);
INSERT INTO "change" VALUES(10,1,2,0,1,NULL);
INSERT INTO "change" VALUES(11,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(12,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(13,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(14,1,2,1,2,4);
INSERT INTO "change" VALUES(15,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(16,1,2,2,3,4);
INSERT INTO "change" VALUES(17,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(18,1,2,3,4,4);
INSERT INTO "change" VALUES(19,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(20,1,2,4,5,4);
INSERT INTO "change" VALUES(21,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(22,1,2,5,6,4);
INSERT INTO "change" VALUES(23,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(24,1,2,6,7,4);
INSERT INTO "change" VALUES(25,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(26,1,2,7,8,4);
INSERT INTO "change" VALUES(27,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(28,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(29,1,2,4,5,5);
INSERT INTO "change" VALUES(30,1,2,4,5,NULL);
INSERT INTO "change" VALUES(31,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(32,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(33,1,2,5,6,5);
INSERT INTO "change" VALUES(34,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(35,1,2,3,4,5);
INSERT INTO "change" VALUES(36,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(37,1,2,6,7,5);
INSERT INTO "change" VALUES(38,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(39,1,2,2,3,5);
INSERT INTO "change" VALUES(40,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(41,1,2,7,8,5);
INSERT INTO "change" VALUES(42,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(43,1,2,1,2,5);
INSERT INTO "change" VALUES(44,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(45,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(46,1,2,7,8,6);
INSERT INTO "change" VALUES(47,1,2,7,8,NULL);
INSERT INTO "change" VALUES(48,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(49,1,3,0,1,7);
INSERT INTO "change" VALUES(50,1,3,0,1,NULL);
INSERT INTO "change" VALUES(51,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(52,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(53,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(54,1,3,1,2,8);
INSERT INTO "change" VALUES(55,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(56,1,3,2,3,8);
INSERT INTO "change" VALUES(57,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(58,1,3,3,4,8);
INSERT INTO "change" VALUES(59,1,NULL,0,0,NULL);
INSERT INTO "change" VALUES(60,1,NULL,0,0,NULL);
CREATE TABLE comment (
	id INTEGER NOT NULL, 
	video_id INTEGER NOT NULL, 
	frame INTEGER NOT NULL, 
	author TEXT NOT NULL, 
	text TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	resolved BOOLEAN NOT NULL, 
	CONSTRAINT pk_comment PRIMARY KEY (id), 
	CONSTRAINT fk_comment_video_id FOREIGN KEY(video_id) REFERENCES video (id) ON DELETE CASCADE
);
CREATE TABLE completion (
	video_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	ranges JSON NOT NULL, 
	CONSTRAINT pk_completion PRIMARY KEY (video_id, operation_id), 
	CONSTRAINT fk_completion_video_id FOREIGN KEY(video_id) REFERENCES video (id), 
	CONSTRAINT fk_completion_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
CREATE TABLE credential (
	hash TEXT NOT NULL, 
	name TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	CONSTRAINT pk_credential PRIMARY KEY (hash), 
	CONSTRAINT fk_credential_name FOREIGN KEY(name) REFERENCES account (name)
);
CREATE TABLE digest (
	track_id INTEGER NOT NULL, 
	change_id INTEGER NOT NULL, 
	labelled INTEGER NOT NULL, 
	doubtful INTEGER NOT NULL, 
	accepted INTEGER NOT NULL, 
	spans JSON NOT NULL, 
	CONSTRAINT pk_digest PRIMARY KEY (track_id), 
	CONSTRAINT fk_digest_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
CREATE TABLE job (
	id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	tracker TEXT NOT NULL, 
	quality TEXT, 
	cancelled BOOLEAN NOT NULL, 
	error TEXT, 
	lease_owner TEXT, 
	lease_until DOUBLE NOT NULL, 
	timed_shapes INTEGER NOT NULL, 
	timed_seconds DOUBLE NOT NULL, 
	CONSTRAINT pk_job PRIMARY KEY (id), 
	CONSTRAINT fk_job_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT uq_job_operation_id UNIQUE (operation_id)
);
INSERT INTO "job" VALUES(1,4,'sam2',NULL,0,NULL,NULL,0.0,6,0.0042589249994762213);
INSERT INTO "job" VALUES(2,5,'sam2',NULL,0,NULL,NULL,0.0,4,0.0032177450002564001);
INSERT INTO "job" VALUES(3,6,'sam2',NULL,0,NULL,NULL,0.0,0,0.0);
INSERT INTO "job" VALUES(4,8,'sam2',NULL,0,NULL,NULL,0.0,2,0.00097222100021099323);
CREATE TABLE leg (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	track_id INTEGER NOT NULL, 
	direction SMALLINT NOT NULL, 
	start INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	mends BOOLEAN NOT NULL, 
	breaks SMALLINT NOT NULL, 
	agreed INTEGER NOT NULL, 
	finished BOOLEAN NOT NULL, 
	superseded_by INTEGER, 
	CONSTRAINT pk_leg PRIMARY KEY (id), 
	CONSTRAINT fk_leg_job_id FOREIGN KEY(job_id) REFERENCES job (id), 
	CONSTRAINT fk_leg_superseded_by FOREIGN KEY(superseded_by) REFERENCES operation (id), 
	CONSTRAINT fk_leg_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "leg" VALUES(1,1,2,1,1,8,8,0,3,0,1,NULL);
INSERT INTO "leg" VALUES(2,2,2,1,5,8,8,1,8,3,1,NULL);
INSERT INTO "leg" VALUES(3,2,2,-1,3,0,0,1,8,3,1,NULL);
INSERT INTO "leg" VALUES(4,3,2,-1,6,6,4,1,0,0,0,NULL);
INSERT INTO "leg" VALUES(5,4,3,1,1,4,8,0,3,0,0,NULL);
CREATE TABLE "operation" (
	id INTEGER NOT NULL, 
	video_id INTEGER, 
	author TEXT NOT NULL, 
	label TEXT NOT NULL, 
	state TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	switched_at INTEGER, 
	CONSTRAINT pk_operation PRIMARY KEY (id), 
	CONSTRAINT fk_operation_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "operation" VALUES(1,2,'ann','Add wheel','active',1799344939.0166056,5);
INSERT INTO "operation" VALUES(2,2,'ann','Other reading on frame 0','active',1799344939.0413961,8);
INSERT INTO "operation" VALUES(3,1,'ann','Add dog','active',1799344939.0707007,11);
INSERT INTO "operation" VALUES(4,1,'ann','Track dog','active',1799344939.08394,12);
INSERT INTO "operation" VALUES(5,1,'ann','Correct frame 4','active',1799344939.1385276,31);
INSERT INTO "operation" VALUES(6,1,'ann','Correct frame 7','active',1799344939.1748316,48);
INSERT INTO "operation" VALUES(7,1,'ann','Add lynx','active',1799344939.1779103,51);
INSERT INTO "operation" VALUES(8,1,'ann','Track lynx','active',1799344939.1818118,52);
CREATE TABLE operation_video (
	video_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	CONSTRAINT pk_operation_video PRIMARY KEY (video_id, operation_id), 
	CONSTRAINT fk_operation_video_video_id FOREIGN KEY(video_id) REFERENCES video (id), 
	CONSTRAINT fk_operation_video_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
CREATE TABLE project (
	uid TEXT NOT NULL, 
	CONSTRAINT pk_project PRIMARY KEY (uid)
);
INSERT INTO "project" VALUES('50feaf6cf1fc47f29529b220fc46e5fb');
CREATE TABLE shape (
	id INTEGER NOT NULL, 
	track_id INTEGER NOT NULL, 
	frame INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	origin TEXT NOT NULL, 
	visibility TEXT NOT NULL, 
	confidence DOUBLE NOT NULL, 
	accepted BOOLEAN NOT NULL, 
	direction SMALLINT NOT NULL, 
	overrules BOOLEAN NOT NULL, 
	x0 DOUBLE, 
	y0 DOUBLE, 
	x1 DOUBLE, 
	y1 DOUBLE, 
	counts TEXT, 
	prompt JSON, attributes JSON, erased BOOLEAN DEFAULT 0 NOT NULL, regularity DOUBLE DEFAULT '1' NOT NULL, 
	CONSTRAINT pk_shape PRIMARY KEY (id), 
	CONSTRAINT fk_shape_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_shape_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "shape" VALUES(1,1,0,1,'person','visible',1.0,0,0,0,64.0,109.0,107.0,152.0,'jS<`0_54K3N2M3N3M2O0O2N2N2O0O2O001N10000000000000000000000001O0O101O0O2N2N1O2O1N2N2N3L4M3KXjk0','{"clicks": [[85, 145, true]], "box": null, "prior": null, "word": "wheel", "reading": 0, "reading_count": 3, "starts_over": false, "is_chosen": false}',NULL,0,1.0);
INSERT INTO "shape" VALUES(2,1,0,2,'person','visible',1.0,0,0,0,64.0,112.0,106.0,152.0,'lS<<d54LAaJ209]5EcJ`0\5@dJ:0KW5KiJg0U53OVOlJ20b0T5\OlJ20c0S5[OmJj0P55K40mNUKR1j4nNVK00000046<d4@VK00000039;c4BTK0229<`4HcK7]4FUKM`0<[4DUK0c0<X4DUK0c0<X4DjK<R4DYK003b09U4KkK5U4DYK00000c0<T4DYK5b07U4DYK0030M?=X4CYK50M=;Z4CYK:;4^4BWK0020O0O9>a4BVK0020O015>e4@VK005100;k4@TK20N:?i4<0UOmJh0T5XOlJ00e0U531XOjJ0020>V573L2]OeJ20:\551NVPl0','{"clicks": [[85, 145, true]], "box": null, "prior": null, "word": "wheel", "reading": 1, "reading_count": 3, "starts_over": false, "is_chosen": true}',NULL,0,1.0);
INSERT INTO "shape" VALUES(3,2,0,3,'person','visible',1.0,0,0,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(4,2,1,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(5,2,2,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(6,2,3,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(7,2,4,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(8,2,5,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(9,2,6,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(10,2,7,4,'model','visible',0.9,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(11,2,4,5,'person','visible',1.0,0,0,0,21.0,10.0,31.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(12,2,5,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(13,2,3,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(14,2,6,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(15,2,2,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(16,2,7,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(17,2,1,5,'model','visible',0.6,0,1,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(18,2,7,6,'person','visible',1.0,0,0,0,20.0,10.0,30.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(19,3,0,7,'person','visible',1.0,0,0,0,1.0,10.0,11.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(20,3,1,8,'model','visible',0.9,0,1,0,1.0,10.0,11.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(21,3,2,8,'model','visible',0.9,0,1,0,1.0,10.0,11.0,20.0,NULL,NULL,NULL,0,1.0);
INSERT INTO "shape" VALUES(22,3,3,8,'model','visible',0.9,0,1,0,1.0,10.0,11.0,20.0,NULL,NULL,NULL,0,1.0);
CREATE TABLE touch (
	track_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	edits BOOLEAN NOT NULL, 
	start INTEGER, 
	stop INTEGER, 
	CONSTRAINT pk_touch PRIMARY KEY (track_id, operation_id), 
	CONSTRAINT fk_touch_track_id FOREIGN KEY(track_id) REFERENCES track (id), 
	CONSTRAINT fk_touch_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id)
);
INSERT INTO "touch" VALUES(1,1,1,0,1);
INSERT INTO "touch" VALUES(1,2,1,0,1);
INSERT INTO "touch" VALUES(2,3,1,0,1);
INSERT INTO "touch" VALUES(2,4,0,NULL,NULL);
INSERT INTO "touch" VALUES(2,5,1,4,5);
INSERT INTO "touch" VALUES(2,6,1,7,8);
INSERT INTO "touch" VALUES(3,7,1,0,1);
INSERT INTO "touch" VALUES(3,8,0,NULL,NULL);
CREATE TABLE track (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	video_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	CONSTRAINT fk_track_video_id FOREIGN KEY(video_id) REFERENCES video (id)
);
INSERT INTO "track" VALUES(1,2,1);
INSERT INTO "track" VALUES(2,1,3);
INSERT INTO "track" VALUES(3,1,1);
CREATE TABLE track_version (
	track_id INTEGER NOT NULL, 
	operation_id INTEGER NOT NULL, 
	category_id INTEGER NOT NULL, 
	deleted BOOLEAN NOT NULL, has_masks BOOLEAN DEFAULT 1 NOT NULL, description TEXT DEFAULT '' NOT NULL, attributes JSON, locked BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_track_version PRIMARY KEY (track_id, operation_id), 
	CONSTRAINT fk_track_version_category_id FOREIGN KEY(category_id) REFERENCES category (id), 
	CONSTRAINT fk_track_version_operation_id FOREIGN KEY(operation_id) REFERENCES operation (id), 
	CONSTRAINT fk_track_version_track_id FOREIGN KEY(track_id) REFERENCES track (id)
);
INSERT INTO "track_version" VALUES(1,1,1,0,1,'',NULL,0);
INSERT INTO "track_version" VALUES(2,3,2,0,0,'',NULL,0);
INSERT INTO "track_version" VALUES(3,7,3,0,0,'',NULL,0);
CREATE TABLE video (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name TEXT NOT NULL, 
	path TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	frame_count INTEGER NOT NULL, 
	width INTEGER NOT NULL, 
	height INTEGER NOT NULL, 
	fps DOUBLE NOT NULL, 
	pixel_aspect DOUBLE NOT NULL, 
	decord_exact BOOLEAN NOT NULL, 
	CONSTRAINT uq_video_fingerprint UNIQUE (fingerprint), 
	CONSTRAINT uq_video_name UNIQUE (name)
);
INSERT INTO "video" VALUES(1,'clip','clip','8944edd5616b84458a71cc8f301973a0',8,96,32,30.0,1.0,0);
INSERT INTO "video" VALUES(2,'scene','scene','2fcd7c734297655486c2e5278d4d98a8',2,256,192,30.0,1.0,0);
CREATE INDEX ix_track_video_id ON track (video_id);
CREATE INDEX ix_shape_versions ON shape (track_id, frame, operation_id);
CREATE INDEX ix_leg_finished ON leg (finished);
CREATE INDEX ix_leg_job_id ON leg (job_id);
CREATE INDEX ix_leg_track_id ON leg (track_id);
CREATE INDEX ix_operation_video_id ON operation (video_id, author, state);
CREATE INDEX ix_change_track_id ON change (track_id, id);
CREATE INDEX ix_operation_video_operation_id ON operation_video (operation_id);
CREATE INDEX ix_completion_operation_id ON completion (operation_id);
CREATE INDEX ix_track_version_operation_id ON track_version (operation_id);
CREATE INDEX ix_shape_operation_id ON shape (operation_id);
CREATE INDEX ix_change_operation_id ON change (operation_id);
CREATE INDEX ix_touch_operation_id ON touch (operation_id);
CREATE INDEX ix_leg_superseded_by ON leg (superseded_by);
CREATE INDEX ix_track_version_category_id ON track_version (category_id);
CREATE INDEX ix_shape_keyframes ON shape (track_id, frame) WHERE origin IN ('person', 'imported');
CREATE INDEX ix_shape_accepted ON shape (track_id, frame) WHERE accepted = 1;
CREATE INDEX ix_shape_interpolated ON shape (track_id, frame) WHERE origin = 'interpolated' AND x0 IS NOT NULL;
CREATE INDEX ix_comment_video_id ON comment (video_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('change',60);
INSERT INTO "sqlite_sequence" VALUES('video',2);
INSERT INTO "sqlite_sequence" VALUES('track',3);
COMMIT;
