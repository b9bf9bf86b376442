CREATE TABLE files (
	path TEXT NOT NULL,
	sequence_id TEXT,
	kind TEXT,
	state TEXT NOT NULL,
	reason TEXT,
	seen_at DATETIME NOT NULL,
	CONSTRAINT pk_files PRIMARY KEY (path)
);

CREATE INDEX ix_files_sequence_id ON files (sequence_id);

CREATE TABLE sequences (
	sequence_id TEXT NOT NULL,
	target TEXT NOT NULL,
	target_key TEXT NOT NULL,
	night DATE,
	instrument TEXT NOT NULL,
	channels JSON NOT NULL,
	filter TEXT,
	exposure_s DOUBLE,
	ra_deg DOUBLE,
	dec_deg DOUBLE,
	latitude_deg DOUBLE,
	longitude_deg DOUBLE,
	sky_x DOUBLE,
	sky_y DOUBLE,
	sky_z DOUBLE,
	failure TEXT,
	CONSTRAINT pk_sequences PRIMARY KEY (sequence_id)
);

CREATE INDEX ix_sequences_night ON sequences (night);

CREATE INDEX ix_sequences_sky_z ON sequences (sky_z);

CREATE INDEX ix_sequences_target_key ON sequences (target_key);

CREATE TABLE frames (
	sequence_id TEXT NOT NULL,
	file TEXT NOT NULL,
	plane INTEGER NOT NULL,
	mid_time DATETIME,
	angle_deg DOUBLE,
	halo DOUBLE,
	similarity DOUBLE,
	throughput DOUBLE,
	integrations INTEGER DEFAULT '1' NOT NULL,
	accepted BOOLEAN NOT NULL,
	reason TEXT,
	CONSTRAINT pk_frames PRIMARY KEY (sequence_id, file, plane),
	CONSTRAINT fk_frames_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE TABLE marks (
	mark_id INTEGER NOT NULL,
	sequence_id TEXT NOT NULL,
	mark TEXT NOT NULL,
	note TEXT,
	marked_at DATETIME NOT NULL,
	separation_px DOUBLE NOT NULL,
	position_angle_deg DOUBLE NOT NULL,
	separation_mas DOUBLE,
	CONSTRAINT pk_marks PRIMARY KEY (mark_id),
	CONSTRAINT fk_marks_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE INDEX ix_marks_sequence_id ON marks (sequence_id);

CREATE TABLE reductions (
	reduction_id INTEGER NOT NULL,
	sequence_id TEXT NOT NULL,
	is_current BOOLEAN NOT NULL,
	reduced_at DATETIME NOT NULL,
	version TEXT NOT NULL,
	settings JSON NOT NULL,
	n_frames INTEGER NOT NULL,
	n_rejected INTEGER NOT NULL,
	start_time DATETIME,
	end_time DATETIME,
	patch_radius INTEGER NOT NULL,
	model_psf BOOLEAN NOT NULL,
	corrected BOOLEAN NOT NULL,
	rotation_deg DOUBLE NOT NULL,
	fwhm_px DOUBLE NOT NULL,
	center_x DOUBLE NOT NULL,
	center_y DOUBLE NOT NULL,
	threshold DOUBLE NOT NULL,
	probability DOUBLE NOT NULL,
	mjd DOUBLE,
	pixel_scale_mas DOUBLE,
	center_error_mas DOUBLE,
	pixel_scale_error_mas DOUBLE,
	true_north_error_deg DOUBLE,
	reason TEXT,
	products TEXT,
	fingerprint TEXT,
	n_detections INTEGER DEFAULT '0' NOT NULL,
	CONSTRAINT pk_reductions PRIMARY KEY (reduction_id),
	CONSTRAINT fk_reductions_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE UNIQUE INDEX ix_one_current_reduction ON reductions (sequence_id) WHERE is_current;

CREATE INDEX ix_reductions_sequence_id ON reductions (sequence_id);

CREATE TABLE verdicts (
	verdict_id INTEGER NOT NULL,
	sequence_id TEXT NOT NULL,
	observed_at DATETIME NOT NULL,
	state TEXT NOT NULL,
	reason TEXT NOT NULL,
	limited_by TEXT,
	n_frames INTEGER NOT NULL,
	rotation_deg DOUBLE,
	minutes_to_go DOUBLE,
	minutes_low DOUBLE,
	minutes_high DOUBLE,
	minutes_to_transit DOUBLE,
	goal JSON NOT NULL,
	limits JSON NOT NULL,
	CONSTRAINT pk_verdicts PRIMARY KEY (verdict_id),
	CONSTRAINT fk_verdicts_sequence_id FOREIGN KEY(sequence_id) REFERENCES sequences (sequence_id)
);

CREATE INDEX ix_verdicts_sequence_id ON verdicts (sequence_id);

CREATE TABLE contrast_curves (
	reduction_id INTEGER NOT NULL,
	channel TEXT NOT NULL,
	separation_px DOUBLE NOT NULL,
	separation_mas DOUBLE,
	achievable DOUBLE,
	best DOUBLE,
	worst DOUBLE,
	oracle DOUBLE,
	CONSTRAINT pk_contrast_curves PRIMARY KEY (reduction_id, channel, separation_px),
	CONSTRAINT fk_contrast_curves_reduction_id FOREIGN KEY(reduction_id) REFERENCES reductions (reduction_id)
);

CREATE INDEX ix_contrast_curves_depth ON contrast_curves (separation_mas, achievable, reduction_id);

CREATE TABLE detections (
	detection_id INTEGER NOT NULL,
	reduction_id INTEGER NOT NULL,
	search TEXT NOT NULL,
	snr DOUBLE NOT NULL,
	false_alarm_probability DOUBLE NOT NULL,
	x DOUBLE NOT NULL,
	y DOUBLE NOT NULL,
	separation_px DOUBLE NOT NULL,
	position_angle_deg DOUBLE NOT NULL,
	separation_mas DOUBLE,
	separation_err_mas DOUBLE,
	position_angle_err_deg DOUBLE,
	separation_angle_correlation DOUBLE,
	x_err DOUBLE,
	y_err DOUBLE,
	x_y_correlation DOUBLE,
	channel TEXT DEFAULT 'main' NOT NULL,
	contrast DOUBLE,
	mark_id INTEGER,
	CONSTRAINT pk_detections PRIMARY KEY (detection_id),
	CONSTRAINT fk_detections_reduction_id FOREIGN KEY(reduction_id) REFERENCES reductions (reduction_id)
);

CREATE INDEX ix_detections_filters ON detections (reduction_id, snr, separation_mas, contrast);

CREATE INDEX ix_detections_reduction_id ON detections (reduction_id);

CREATE TABLE fluxes (
	detection_id INTEGER NOT NULL,
	channel TEXT NOT NULL,
	contrast DOUBLE,
	contrast_err DOUBLE,
	delta_mag DOUBLE,
	delta_mag_err DOUBLE,
	contrast_x_correlation DOUBLE,
	contrast_y_correlation DOUBLE,
	snr DOUBLE,
	CONSTRAINT pk_fluxes PRIMARY KEY (detection_id, channel),
	CONSTRAINT fk_fluxes_detection_id FOREIGN KEY(detection_id) REFERENCES detections (detection_id)
);

CREATE VIEW current_detections AS
SELECT sequences.target, sequences.night, sequences.instrument, sequences.filter, sequences.sequence_id, detections.detection_id, detections.reduction_id, detections.search, detections.snr, detections.false_alarm_probability, detections.x, detections.y, detections.separation_px, detections.position_angle_deg, detections.separation_mas, detections.separation_err_mas, detections.position_angle_err_deg, detections.separation_angle_correlation, detections.x_err, detections.y_err, detections.x_y_correlation, fluxes.channel, fluxes.contrast, fluxes.contrast_err, fluxes.delta_mag, fluxes.delta_mag_err, fluxes.contrast_x_correlation, fluxes.contrast_y_correlation, fluxes.snr AS channel_snr, reductions.mjd, reductions.corrected, reductions.pixel_scale_mas, reductions.fwhm_px, reductions.center_error_mas, reductions.pixel_scale_error_mas, reductions.true_north_error_deg, marks.mark, marks.note
FROM sequences JOIN reductions ON reductions.sequence_id = sequences.sequence_id AND reductions.is_current = 1 JOIN detections ON reductions.reduction_id = detections.reduction_id JOIN fluxes ON fluxes.detection_id = detections.detection_id AND fluxes.channel = detections.channel LEFT OUTER JOIN marks ON marks.mark_id = detections.mark_id;

CREATE VIEW current_sequences AS
SELECT sequences.sequence_id, sequences.target, sequences.night, sequences.instrument, sequences.filter, sequences.exposure_s, sequences.ra_deg, sequences.dec_deg, sequences.latitude_deg, sequences.longitude_deg, sequences.failure, reductions.reduction_id, reductions.reduced_at, reductions.version, reductions.n_frames, reductions.n_rejected, reductions.start_time, reductions.end_time, reductions.patch_radius, reductions.model_psf, reductions.corrected, reductions.rotation_deg, reductions.fwhm_px, reductions.center_x, reductions.center_y, reductions.threshold, reductions.probability, reductions.mjd, reductions.pixel_scale_mas, reductions.center_error_mas, reductions.pixel_scale_error_mas, reductions.true_north_error_deg, reductions.reason, reductions.products, reductions.n_detections
FROM sequences LEFT OUTER JOIN reductions ON reductions.sequence_id = sequences.sequence_id AND reductions.is_current = 1;

CREATE VIEW current_limits AS
SELECT sequences.target, sequences.night, sequences.instrument, sequences.filter, sequences.sequence_id, contrast_curves.reduction_id, contrast_curves.channel, contrast_curves.separation_px, contrast_curves.separation_mas, contrast_curves.achievable AS contrast, contrast_curves.best, contrast_curves.worst, contrast_curves.oracle, reductions.threshold, reductions.probability, reductions.corrected, reductions.n_detections
FROM sequences JOIN reductions ON reductions.sequence_id = sequences.sequence_id AND reductions.is_current = 1 JOIN contrast_curves ON reductions.reduction_id = contrast_curves.reduction_id;

CREATE VIEW nights AS
SELECT sequences.night, count(*) AS n_sequences, count(DISTINCT sequences.target_key) AS n_targets, CAST(coalesce(sum(reductions.n_frames), 0) AS INTEGER) AS n_frames, CAST(coalesce(sum(reductions.n_rejected), 0) AS INTEGER) AS n_rejected, CAST(coalesce(sum(reductions.n_detections), 0) AS INTEGER) AS n_detections, CAST(coalesce(sum(reductions.n_frames * sequences.exposure_s), 0) AS DOUBLE) AS exposure_s
FROM sequences LEFT OUTER JOIN reductions ON reductions.sequence_id = sequences.sequence_id AND reductions.is_current = 1 GROUP BY sequences.night;
