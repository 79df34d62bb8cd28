-- Dumped from a checkpoint of boxscout 0.2.0, with its paths shortened and its stamps cleared.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE images (
        path BLOB PRIMARY KEY, stamp TEXT, error TEXT, width INTEGER, height INTEGER,
        boxes BLOB, scores BLOB, ious BLOB, features BLOB, confidences BLOB, labels TEXT
    );
INSERT INTO "images" VALUES(X'612E706E67','',NULL,300,200,X'07C12042C09AFF407E4F684374813943B60C744292327C4113B0604363602E43',X'C0FB3C3FDDBBC33E',X'FE35633F98B7473F',NULL,X'C8209D3ED9070D3F','["toilet", "toilet"]');
INSERT INTO "images" VALUES(X'622E4A5047','','the image is empty (0 bytes)',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE job (settings TEXT);
INSERT INTO "job" VALUES('{"options": {"max_side": 512, "exif": true, "edges": "network", "multiscale": false, "sharpen": 0, "refiner": "fast", "refine_steps": 0, "nms_iou": 0.8, "features": false, "method": "edge-boxes", "preset": "70", "top_k": 2, "min_score": 0.0, "min_size": 0.0, "max_candidates": null, "cascade": false, "labels": true, "seed": 0, "alpha": 0.65, "beta": 0.75, "eta": 0.9999, "gamma": 5.0, "kappa": 1.5, "min_magnitude": 0.1, "min_area": 1000.0, "max_aspect_ratio": 4.5}, "models": {"network": "e179d669459b9c585a63beaab24aaf1a42a5aee9ad50f86c6f32f8cf4ff6350a", "fast": "2ce8cadb8ffaeb4248952842061914f1cbefbb90b7a7580027bc87d42b30239c"}}');
COMMIT;
